"""Network architectures, with layers named as in their published weight files."""
