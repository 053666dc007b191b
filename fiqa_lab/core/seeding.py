"""Random generators that are seeded by data, such as an image's hash, and not by a global state.

That way, an image gets the same random numbers whatever its batch, process or place in the queue.
"""

import hashlib

import numpy as np

CONTENT_HASH_BYTES = 16


def seeded_generator(*keys: object) -> np.random.Generator:
    """Returns a random generator that is seeded by ``keys`` and by nothing else.

    The seed is a hash of the keys: of an array's bytes, and of any other key's ``repr``.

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
