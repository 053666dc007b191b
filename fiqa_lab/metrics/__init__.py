"""Verification, error-versus-reject curves and bias, as pure functions on arrays."""
