"""The settings that say how large, how slow and how many the HTTP service's requests may be."""

from dataclasses import dataclass, field

from fiqa_lab.core.graph import available_cores


@dataclass
class Limits:
    """How much the service takes on.

    Attributes:
        workers: How many images are assessed at once. By default, one for each core. As many again
            may go on beside them if they take unusually long, as crowds do.
        queue: How many more images may wait for a worker.
        max_bytes: The size of the largest upload.
        max_pixels: The most pixels that an image may have.
        timeout: How many seconds an upload may take.
        upload_memory: How many bytes all uploads may hold together. It is raised to twice
            ``max_bytes`` if it is less.
    """

    workers: int = field(default_factory=available_cores)
    queue: int = 16
    max_bytes: int = 40_000_000
    max_pixels: int = 52_000_000
    timeout: int = 60
    upload_memory: int = 200_000_000

    def __post_init__(self) -> None:
        self.upload_memory = max(self.upload_memory, 2 * self.max_bytes)
