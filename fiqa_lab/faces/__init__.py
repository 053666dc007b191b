"""Detectors, and the warp or crop that follows."""
