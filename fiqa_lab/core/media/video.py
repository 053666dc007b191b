"""Reads the frames of a video file, an animated GIF or a live stream, one at a time.

Video files are decoded by FFmpeg, through the package ``av``, which is imported only when needed.
A *picture* is a frame as the decoder gives it, before it is converted to an array of RGB bytes.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from PIL import Image, ImageSequence

from fiqa_lab.core.media.arrays import ChannelOrder
from fiqa_lab.core.media.folders import VIDEO_SUFFIXES
from fiqa_lab.core.media.images import BadImage, failure_status, open_photo, to_rgb
from fiqa_lab.core.media.sources import ImageLike, image_source, is_camera_reading
from fiqa_lab.errors import UserError

if TYPE_CHECKING:
    import av

#: The file formats that FFmpeg may open. Playlists are left out, as they would make it open other
#: files or URLs.
CONTAINERS = "mov,matroska,avi,asf,flv,mpeg,mpegts,ogg"
#: A file counts as truncated if it ends more than this long before the duration that it states.
MAX_MISSING_SECONDS = 0.25
#: How early a frame may come and still be taken, as a share of the wanted time between frames.
EARLY_FRAME_TOLERANCE = 0.25
TIME_DECIMALS = 4  # a frame's time, in seconds, is rounded to this many decimals
FALLBACK_FRAME_RATE = 25  # frames a second, for a file that has neither time stamps nor a rate
MAX_PIXEL_ASPECT = 4  # a frame is stretched to at most this many times its stored width
FFMPEG_MAX_INT = 2**31 - 1
# Browsers play a GIF's frame for a default time if its own delay is very short, and so do we.
GIF_SHORT_DELAY = 10  # milliseconds
GIF_DEFAULT_SECONDS = 0.1

#: A video: a file's path, or a live stream, which is an iterable of images or of (seconds, image).
VideoLike = str | os.PathLike[str] | Iterable[ImageLike | tuple[float, ImageLike]]
#: Each frame's time in seconds, and a function that makes its RGB pixels if they are wanted.
LazyFrames = Iterator[tuple[float, Callable[[], np.ndarray]]]


@dataclass(frozen=True)
class VideoFrame:
    """A frame as a player shows it, or the status of one that cannot be read.

    Attributes:
        number: Its place among all the video's frames, skipped ones included, from 0.
        time: In seconds since the first frame, or as a live stream gives it.
        pixels: RGB bytes, ``[H, W, 3]``, or ``None`` if the frame cannot be read.
        status: ``ok``, ``unreadable`` or ``too_large``.
        order: The channel order in which the user gave the frame, or ``None`` if it is from a file.
    """

    number: int
    time: float
    pixels: np.ndarray | None
    status: str = "ok"
    order: ChannelOrder | None = None


def is_video(path: Path) -> bool:
    """Returns whether a file has a video's suffix, or is a GIF with several frames."""
    if path.suffix.lower() != ".gif":
        return path.suffix.lower() in VIDEO_SUFFIXES
    # A GIF that cannot be opened is treated as a still image, and reported as unreadable there.
    with suppress(Exception), Image.open(path, formats=["GIF"]) as image:
        return bool(getattr(image, "is_animated", False))
    return False


def video_frames(
    video: VideoLike, rate: float, max_pixels: int, order: ChannelOrder = "rgb"
) -> Iterator[VideoFrame]:
    """Yields the frames of a video file or a live stream.

    Args:
        video: A path, or an iterable of images or of (seconds, image).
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
    else:
        yield from _live_frames(video, rate, max_pixels, order)


def _file_frames(path: Path, rate: float, max_pixels: int) -> Iterator[VideoFrame]:
    """Yields a file's frames, skipping those that would exceed ``rate`` frames a second."""
    read_frames = _gif_frames if path.suffix.lower() == ".gif" else _ffmpeg_frames
    # A frame is due every 1 / rate seconds, and the first one at or after that time is taken. Time
    # stamps are inexact, so a frame that is slightly early is taken too.
    tolerance = EARLY_FRAME_TOLERANCE / rate
    next_due = 0.0
    has_frames = False
    try:
        for number, (time, make_pixels) in enumerate(read_frames(path, max_pixels)):
            has_frames = True
            if time >= next_due - tolerance:
                # If this frame is late, as after a gap in the video, count on from its own time.
                # Otherwise the next frames would all be taken, to catch up.
                next_due = max(next_due, time - tolerance) + 1 / rate
                yield VideoFrame(number, round(time, TIME_DECIMALS), make_pixels())
    except (BadImage, UserError):
        raise
    except Exception as error:  # each decoder has its own ways to fail
        raise BadImage("truncated" if has_frames else "unreadable") from error
    if not has_frames:
        raise BadImage("unreadable")


def _live_frames(
    stream: Iterable[Any], rate: float, max_pixels: int, order: ChannelOrder
) -> Iterator[VideoFrame]:
    """Yields every image of a live stream as a frame. One without a time gets it from ``rate``.

    An item may also be the pair (success, image) that OpenCV's ``VideoCapture.read`` returns. The
    first such pair without success ends the stream.
    """
    if isinstance(stream, bytes) or hasattr(stream, "read") or not isinstance(stream, Iterable):
        raise UserError(
            "Pass a video's path, or an iterable of its frames. For one of OpenCV's cameras, that "
            'is iter(camera.read, None), with order="bgr".'
        )
    for number, item in enumerate(stream):
        if is_camera_reading(item):
            has_frame, item = item
            if not has_frame:
                return
        time, image = item if isinstance(item, tuple) else (number / rate, item)
        source = image_source(image, number, order)  # a copy, as a camera may reuse its memory
        try:
            pixels = source.pixels
            if pixels is None:
                pixels = open_photo(source.read(), max_pixels).pixels
            frame = VideoFrame(number, time, pixels, order=source.order)
        except (BadImage, OSError) as error:
            frame = VideoFrame(number, time, None, failure_status(error))
        yield frame


def _gif_frames(path: Path, max_pixels: int) -> LazyFrames:
    """Yields the time of each frame of an animated GIF, and a function that makes its pixels."""
    with Image.open(path, formats=["GIF"]) as gif:
        time = 0.0
        for picture in ImageSequence.Iterator(gif):
            if picture.width * picture.height > max_pixels:
                raise BadImage("too_large")
            picture.load()
            yield time, partial(to_rgb, picture)
            delay = picture.info.get("duration", 0)
            time += delay / 1000 if delay > GIF_SHORT_DELAY else GIF_DEFAULT_SECONDS


def _ffmpeg_frames(path: Path, max_pixels: int) -> LazyFrames:
    """Yields the time of each frame of a video file, and a function that makes its pixels."""
    if not find_spec("av"):
        raise UserError(f"{path} is a video, which needs a decoder: pip install av")
    import av

    options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "none"}
    with path.open("rb") as file, av.open(file, options=options, metadata_errors="ignore") as media:
        stream: Any = media.streams.best("video")  # av's type hints give a generic stream here
        if stream.width * stream.height > max_pixels:
            raise BadImage("too_large")
        stream.thread_type = "AUTO"
        stream.codec_context.options = {"max_pixels": str(min(max_pixels, FFMPEG_MAX_INT))}
        first_stamp = None
        convert = None
        time = 0.0
        for picture in _decode_stream(media, stream):
            if picture.time is None:
                time += 1 / float(stream.guessed_rate or FALLBACK_FRAME_RATE)
            else:
                if first_stamp is None:
                    first_stamp = picture.time
                # An AVI file's time stamps can be out of order, but time must not run backwards.
                time = max(time, picture.time - first_stamp)
            if convert is None:
                convert = _display_converter(picture, float(stream.sample_aspect_ratio or 1))
            yield time, partial(convert, picture)


def _decode_stream(media: Any, stream: Any) -> Iterator["av.VideoFrame"]:
    """Yields each picture that can be decoded, and then raises ``EOFError`` if any were lost.

    Pictures were lost if a packet is damaged, or if the file ends before the duration that its
    header states. ``media`` is the file as ``av`` opened it, and ``stream`` its video stream.
    """
    import av

    is_damaged = False
    end_time = 0.0
    # A packet is a piece of encoded video or sound. Both kinds count towards ``end_time``, because
    # the sound may last longer than the pictures.
    for packet in media.demux():
        # ``pts`` says when to play the packet and ``dts`` when to decode it, both in units of
        # ``time_base`` seconds.
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None:
            end_time = max(end_time, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index == stream.index:
            if packet.is_corrupt:
                is_damaged = True
            try:
                yield from packet.decode()
            except av.FFmpegError:
                is_damaged = True
    promised_seconds = (media.duration or 0) / av.time_base
    if media.format.name == "avi":  # FFmpeg shortens an AVI's duration to fit a truncated file
        promised_seconds = float(stream.frames * stream.time_base)
    if is_damaged or end_time < promised_seconds - MAX_MISSING_SECONDS:
        raise EOFError


def _display_converter(
    first_picture: "av.VideoFrame", pixel_aspect: float
) -> Callable[["av.VideoFrame"], np.ndarray]:
    """Returns a function that converts a video's pictures into RGB bytes as a player shows them.

    Args:
        first_picture: The video's first picture. Phones store a video as the sensor saw it, and
            attach a *display matrix* that tells the player how to turn or mirror it.
        pixel_aspect: A stored pixel's width over its height. The result has square pixels.
    """
    # The matrix is 3 x 3, with the rows (a, b, _), (c, d, _) and one that is not needed here. It
    # takes (x, y) to (a x + c y, b x + d y). Only quarter turns and mirrors are applied: a swap of
    # the axes if |b| > |a|, and then a flip of each axis whose factor is negative.
    a = d = 1
    b = c = 0
    display_matrix: Any = first_picture.side_data.get("DISPLAYMATRIX")
    if display_matrix:
        a, b, _, c, d = np.frombuffer(bytes(display_matrix), "i4")[:5].tolist()
    swaps_axes = abs(b) > abs(a)
    mirrors_x = (c if swaps_axes else a) < 0
    mirrors_y = (b if swaps_axes else d) < 0

    def convert(picture: "av.VideoFrame") -> np.ndarray:
        width = round(picture.width * min(pixel_aspect, MAX_PIXEL_ASPECT))
        pixels = picture.to_ndarray(format="rgb24", width=width, height=picture.height)
        if swaps_axes:
            pixels = cv2.transpose(pixels)
        if mirrors_x:
            pixels = cv2.flip(pixels, 1)
        if mirrors_y:
            pixels = cv2.flip(pixels, 0)
        return pixels

    return convert
