"""The detectors with their publishers' weights, and what a GPU does for them."""
