"""The quality components of ISO/IEC 29794-5, by OFIQ 1.0.3's formulas, and two of our own."""
