"""``HashList``, which holds the hashes of many images in little memory."""

from collections.abc import Iterable, Iterator, Sequence
from typing import overload

import numpy as np

from fiqa_lab.core.seeding import CONTENT_HASH_BYTES


class HashList(Sequence[bytes]):
    """A list of results of ``content_hash``, kept end to end in one string of bytes.

    A plain list takes over four times the memory. A forked process would also come to copy it,
    since Python writes to every object that it reads.

    Attributes:
        joined: All the hashes, one after another.

    Example:
        >>> HashList.of([b"a" * 16, b"b" * 16])[1]
        b'bbbbbbbbbbbbbbbb'
    """

    def __init__(self, joined: bytes) -> None:
        self.joined = joined

    @classmethod
    def of(cls, hashes: Iterable[bytes]) -> "HashList":
        """Returns a list of these hashes. A ``HashList`` is returned as it is."""
        if isinstance(hashes, HashList):
            return hashes
        joined = bytearray()
        for digest in hashes:
            joined += digest
        return cls(bytes(joined))

    def __len__(self) -> int:
        return len(self.joined) // CONTENT_HASH_BYTES

    def __iter__(self) -> Iterator[bytes]:
        for start in range(0, len(self.joined), CONTENT_HASH_BYTES):
            yield self.joined[start : start + CONTENT_HASH_BYTES]

    @overload
    def __getitem__(self, index: int) -> bytes: ...

    @overload
    def __getitem__(self, index: slice | np.ndarray) -> "HashList": ...

    def __getitem__(self, index: int | slice | np.ndarray) -> "bytes | HashList":
        """Returns one hash, or the list that a slice, a mask or an array of indices selects."""
        if isinstance(index, slice | np.ndarray):
            return HashList(self.array()[index].tobytes())
        start = range(0, len(self.joined), CONTENT_HASH_BYTES)[index]
        return self.joined[start : start + CONTENT_HASH_BYTES]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def array(self) -> np.ndarray:
        """Returns the hashes as an array that NumPy can sort and search, ``[N]``."""
        return np.frombuffer(self.joined, f"S{CONTENT_HASH_BYTES}")

    def first_rows(self) -> np.ndarray:
        """Returns the index at which each hash first occurs, ``[N]``."""
        _, first, number = np.unique(self.array(), return_index=True, return_inverse=True)
        return first[number]
