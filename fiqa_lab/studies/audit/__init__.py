"""The audit of a scorer: whom it rejects, why, and what equal treatment would cost."""
