"""Bare architectures, keyed as their published checkpoints are."""
