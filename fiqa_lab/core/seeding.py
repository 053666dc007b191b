"""Random generators that are seeded by data, such as an image's hash, and not by a global state.

An image so gets the same random numbers whatever its batch, its process or the order of work.
"""

import hashlib

import numpy as np

CONTENT_HASH_BYTES = 16


def seeded_generator(*keys: object) -> np.random.Generator:
    """Returns a random generator that is seeded by ``keys`` and by nothing else.

    An array counts by its bytes, and any other key by its ``repr``.

    Example:
        >>> seeded_generator(0, "a.jpg").random() == seeded_generator(0, "a.jpg").random()
        True
    """
    digest = hashlib.sha256()
    for key in keys:
        digest.update(key.tobytes() if isinstance(key, np.ndarray) else repr(key).encode())
    return np.random.default_rng(list(digest.digest()))


def content_hash(data: bytes | memoryview) -> bytes:
    """Returns 16 bytes that identify ``data``: the start of its SHA-256."""
    return hashlib.sha256(data).digest()[:CONTENT_HASH_BYTES]
