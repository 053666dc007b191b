"""Random numbers and keys that follow from content, and from nothing else."""

import hashlib

import numpy as np


def generator(*parts: object) -> np.random.Generator:
    """A random generator that depends on ``parts`` and on nothing else."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return np.random.default_rng(list(digest.digest()))


def content_hash(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).digest()[:16]
