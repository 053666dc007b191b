"""Reads the frames of a video file, an animation or a live stream, one at a time.

Animations are decoded by Pillow. Video files are decoded by FFmpeg, through the package ``av``,
which is imported only when needed.
"""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import count
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeGuard

import numpy as np
from PIL import Image

from fiqa_lab.core.media.arrays import ChannelOrder
from fiqa_lab.core.media.clock import Clock
from fiqa_lab.core.media.containers import (
    Content,
    MediaFile,
    image_content,
    opened,
    suffix_of,
)
from fiqa_lab.core.media.images import FORMATS, BadImage, failure_status, open_photo, to_rgb
from fiqa_lab.core.media.sources import ImageLike, image_source, is_camera_reading
from fiqa_lab.core.media.thinning import thinned
from fiqa_lab.errors import UserError
from fiqa_lab.process.installation import require_extra

if TYPE_CHECKING:
    from fiqa_lab.core.media.decoding import LazyFrames

TIME_DECIMALS = 4  # a frame's time, in seconds, is rounded to this many decimals
# Browsers play an animation's frame for a default time if its own is very short, and so do we.
SHORT_DELAY = 10  # milliseconds
DEFAULT_DELAY = 100

#: A video: a file's path, its bytes, the open file, or a live stream, which is an iterable of
#: images or of (seconds, image).
VideoLike = (
    str | os.PathLike[str] | bytes | BinaryIO | Iterable[ImageLike | tuple[float, ImageLike]]
)


@dataclass(frozen=True)
class VideoFrame:
    """A frame as a player shows it, or the status of one that cannot be read.

    Attributes:
        number: Its place among all the video's frames, skipped ones included, from 0.
        time: In seconds since the first frame, or as a live stream gives it. It always rises.
        pixels: RGB bytes, ``[H, W, 3]``, or ``None`` if the frame cannot be read.
        status: ``ok``, ``unreadable`` or ``too_large``.
        order: The channel order in which the user gave the frame, or ``None`` if it is from a file.
    """

    number: int
    time: float
    pixels: np.ndarray | None
    status: str = "ok"
    order: ChannelOrder | None = None


def video_frames(
    video: VideoLike, rate: float, max_pixels: int, order: ChannelOrder = "rgb"
) -> Iterator[VideoFrame]:
    """Yields the frames of a video file or a live stream.

    Args:
        video: A file, or an iterable of images or of (seconds, image).
        rate: For a file, the most frames a second to yield. For a stream without times, how many
            frames a second it is taken to have.
        max_pixels: The most pixels that an encoded frame may have.
        order: The channel order of a live stream's arrays. The frames are RGB either way.

    Raises:
        BadImage: If a file is unreadable or too large, or, after its last good frame, truncated.
        UserError: If ``video`` is of the wrong type, or the package ``av`` is needed and missing.
    """
    if isinstance(video, str | os.PathLike):
        yield from _file_frames(Path(video).expanduser(), rate, max_pixels)
    elif isinstance(video, bytes | bytearray | memoryview):
        yield from _file_frames(bytes(video), rate, max_pixels)
    elif _is_binary_file(video):
        yield from _file_frames(video, rate, max_pixels)
    else:
        yield from _live_frames(video, rate, max_pixels, order)


def _is_binary_file(value: Any) -> TypeGuard[BinaryIO]:
    """Returns whether a value is an open binary file. OpenCV's cameras have ``read`` too."""
    is_file = hasattr(value, "read") and not hasattr(value, "grab")
    return is_file and isinstance(value.read(0), bytes)


def _file_frames(source: MediaFile, rate: float, max_pixels: int) -> Iterator[VideoFrame]:
    """Yields a file's frames, skipping those that would exceed ``rate`` frames a second."""
    frames = enumerate(_lazy_frames(source, max_pixels))
    numbered = ((time, (number, make_pixels)) for number, (time, make_pixels) in frames)
    has_frames = False
    try:
        for time, (number, make_pixels) in thinned(numbered, rate):
            has_frames = True
            yield VideoFrame(number, round(time, TIME_DECIMALS), make_pixels())
    except BadImage as error:
        if has_frames or str(error) != "truncated":
            raise
    if not has_frames:
        raise BadImage("unreadable")


def _lazy_frames(source: MediaFile, max_pixels: int) -> "LazyFrames":
    """Yields a file's frames from the decoder that its content needs. A still image has one."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(opened(source))
        except OSError as error:
            raise BadImage("unreadable") from error
        content = image_content(file, suffix_of(source))
        file.seek(0)
        if content is Content.STILL:
            photo = open_photo(file.read(), max_pixels)
            yield 0.0, lambda: photo.pixels
        elif content is Content.ANIMATION:
            yield from _animation_frames(file, max_pixels)
        else:
            format_name = "mjpeg" if content is Content.MOTION_JPEG else None
            require_extra("A video", "video")
            from fiqa_lab.core.media.decoding import decoded_frames

            yield from decoded_frames(file, format_name, max_pixels)


def _animation_frames(file: BinaryIO, max_pixels: int) -> "LazyFrames":
    """Yields the frames of an animated GIF, WebP, PNG or AVIF."""
    with Image.open(file, formats=FORMATS) as animation:
        milliseconds = 0.0
        # A PNG may begin with a picture that only programs without animation show.
        for number in count(1 if animation.info.get("default_image") else 0):
            if animation.width * animation.height > max_pixels:
                raise BadImage("too_large")
            try:
                animation.seek(number)
                animation.load()
            except EOFError as error:
                if animation.format != "GIF" and number < getattr(animation, "n_frames", 0):
                    raise BadImage("truncated") from error
                return
            except MemoryError:
                raise
            except Exception as error:  # each decoder has its own ways to fail
                raise BadImage("truncated") from error
            # The pixels are made now, as the animation moves on before they are asked for.
            yield milliseconds / 1000, partial(np.asarray, to_rgb(animation))
            delay = animation.info.get("duration", 0)
            milliseconds += delay if delay > SHORT_DELAY else DEFAULT_DELAY


def _live_frames(
    stream: Any, rate: float, max_pixels: int, order: ChannelOrder
) -> Iterator[VideoFrame]:
    """Yields every image of a live stream as a frame. One without a time gets it from ``rate``.

    An item may also be the pair (success, image) that OpenCV's ``VideoCapture.read`` returns. The
    first such pair without success ends the stream.
    """
    is_one_image = isinstance(stream, np.ndarray) and stream.ndim == 3 and stream.shape[2] <= 4
    is_one_frame = is_one_image or is_camera_reading(stream)
    if is_one_frame or hasattr(stream, "read") or not isinstance(stream, Iterable):
        raise UserError(
            "Pass a video's path, bytes or binary file, or an iterable of its frames. For one of "
            'OpenCV\'s cameras, that is iter(camera.read, None), with order="bgr".'
        )
    clock = Clock(1 / rate)
    for number, item in enumerate(stream):
        if is_camera_reading(item):
            has_frame, item = item
            if not has_frame:
                return
        stamp: float | None = number / rate
        image = item
        if isinstance(item, tuple):
            stamp, image = _stamp_and_image(item, number)
        time = clock.advance(stamp)
        source = image_source(image, number, order)  # a copy, as a camera may reuse its memory
        try:
            pixels = source.pixels
            if pixels is None:
                pixels = open_photo(source.read(), max_pixels).pixels
            frame = VideoFrame(number, time, pixels, order=source.order)
        except (BadImage, OSError) as error:
            frame = VideoFrame(number, time, None, failure_status(error))
        yield frame


def _stamp_and_image(item: tuple[Any, ...], number: int) -> tuple[float | None, ImageLike]:
    """Returns the two parts of a live stream's item. A stamp that is missing or NaN is ``None``."""
    if len(item) != 2 or not isinstance(item[0], Real | None):
        kinds = ", ".join(type(part).__name__ for part in item)
        raise UserError(f"Frame {number} is a tuple of ({kinds}). Pass (seconds, image).")
    stamp, image = item
    return float(stamp) if stamp is not None and math.isfinite(stamp) else None, image
