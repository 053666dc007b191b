"""Simulated image faults, such as blur, poor light and occlusion."""
