"""The frames of a video file, of an animated GIF or of a live stream, one at a time."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageSequence

from fiqa_lab.core.media.folders import VIDEO_SUFFIXES
from fiqa_lab.core.media.images import BadImage, open_photo, to_rgb
from fiqa_lab.core.media.sources import as_pillow, image_source
from fiqa_lab.errors import UserError

#: Containers that hold their own frames. A playlist would have FFmpeg open other files, or URLs.
CONTAINERS = "mov,matroska,avi,asf,flv,mpeg,mpegts,ogg"
MISSING = 0.25  # seconds; a file that ends this much before it should is truncated
Timed = Iterator[tuple[float, Callable[[], np.ndarray]]]  # pixels are made only if they are wanted


@dataclass(frozen=True)
class VideoFrame:
    """A frame as a player shows it, or the status of one that cannot be read.

    Attributes:
        number: Among all the video's frames, from 0.
        time: In seconds since the first.
    """

    number: int
    time: float
    pixels: np.ndarray | None
    status: str = "ok"


def is_video(path: Path) -> bool:
    if path.suffix.lower() != ".gif":
        return path.suffix.lower() in VIDEO_SUFFIXES
    with suppress(Exception), Image.open(path, formats=["GIF"]) as image:  # else a bad still
        return bool(getattr(image, "is_animated", False))
    return False


def video_frames(video: Any, rate: float, max_pixels: int) -> Iterator[VideoFrame]:
    """At most ``rate`` frames a second. A file that breaks off raises ``BadImage`` at its end."""
    if not isinstance(video, str | os.PathLike):
        yield from _live(video, rate, max_pixels)
        return
    path, due, number = Path(video).expanduser(), 0.0, -1
    reader = _gif_frames if path.suffix.lower() == ".gif" else _video_frames
    try:
        for number, (time, pixels) in enumerate(reader(path, max_pixels)):
            if time >= due - 0.25 / rate:
                due = max(due, time - 0.25 / rate) + 1 / rate
                yield VideoFrame(number, round(time, 4), pixels())
    except (BadImage, UserError):
        raise
    except Exception as error:  # each decoder has its own ways to fail
        raise BadImage("truncated" if number >= 0 else "unreadable") from error
    if number < 0:
        raise BadImage("unreadable")


def _live(images: Iterable[Any], rate: float, max_pixels: int) -> Iterator[VideoFrame]:
    """Each item is an image, taken ``rate`` times a second, or a pair of seconds and an image."""
    if isinstance(images, bytes) or hasattr(images, "read") or not isinstance(images, Iterable):
        raise UserError("Pass a video's path, or an iterable of its frames.")
    for number, item in enumerate(images):
        time, image = item if isinstance(item, tuple) else (number / rate, item)
        try:
            if isinstance(image, np.ndarray):  # a copy, since a camera may reuse its memory
                yield VideoFrame(number, time, to_rgb(as_pillow(image, number)))
            else:
                yield VideoFrame(
                    number, time, open_photo(image_source(image, number).read(), max_pixels).pixels
                )
        except (BadImage, OSError) as error:
            yield VideoFrame(
                number, time, None, str(error) if isinstance(error, BadImage) else "unreadable"
            )


def _gif_frames(path: Path, max_pixels: int) -> Timed:
    with Image.open(path, formats=["GIF"]) as gif:
        time = 0.0
        for picture in ImageSequence.Iterator(gif):
            if picture.width * picture.height > max_pixels:
                raise BadImage("too_large")
            picture.load()
            yield time, partial(to_rgb, picture)
            delay = picture.info.get("duration", 0)
            time += delay / 1000 if delay > 10 else 0.1  # as browsers play it


def _video_frames(path: Path, max_pixels: int) -> Timed:
    if not find_spec("av"):
        raise UserError(f"{path} is a video, which needs a decoder: pip install av")
    import av

    options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "none"}
    with path.open("rb") as file, av.open(file, options=options, metadata_errors="ignore") as media:
        stream: Any = media.streams.best("video")
        if stream.width * stream.height > max_pixels:
            raise BadImage("too_large")
        stream.thread_type = "AUTO"
        stream.codec_context.options = {"max_pixels": str(min(max_pixels, 2**31 - 1))}
        start, upright, time = None, None, 0.0
        for picture in _decoded(media, stream):
            if picture.time is None:
                time += 1 / float(stream.guessed_rate or 25)
            else:
                start = picture.time if start is None else start
                time = max(time, picture.time - start)  # AVI's stamps are in decoding order
            upright = upright or _as_shown(picture, float(stream.sample_aspect_ratio or 1))
            yield time, partial(upright, picture)


def _decoded(media: Any, stream: Any) -> Iterator[Any]:
    """Every picture that can be decoded, and then ``EOFError`` if any were lost."""
    import av

    whole, end = True, 0.0
    for packet in media.demux():  # the sound counts too, as it may outlast the pictures
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index == stream.index:
            whole &= not packet.is_corrupt
            try:
                yield from packet.decode()
            except av.FFmpegError:
                whole = False
    promised = (media.duration or 0) / av.time_base
    if media.format.name == "avi":  # whose duration FFmpeg cuts to fit the file
        promised = float(stream.frames * stream.time_base)
    if not whole or end < promised - MISSING:
        raise EOFError


def _as_shown(first: Any, pixel_aspect: float) -> Callable[[Any], np.ndarray]:
    """What makes pixels square, and turns or mirrors a picture as its display matrix says."""
    matrix = first.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = np.frombuffer(bytes(matrix), "i4")[:5].tolist() if matrix else (1, 0, 0, 0, 1)
    sideways = abs(b) > abs(a)
    across, down = (c, b) if sideways else (a, d)

    def shown(picture: Any) -> np.ndarray:
        width = round(picture.width * min(pixel_aspect, 4))
        pixels = picture.to_ndarray(format="rgb24", width=width, height=picture.height)
        pixels = cv2.transpose(pixels) if sideways else pixels
        pixels = cv2.flip(pixels, 1) if across < 0 else pixels
        return cv2.flip(pixels, 0) if down < 0 else pixels

    return shown
