"""Turns the pictures that a video decoder gives into RGB pixels, as a player shows them.

A decoder's picture may be interlaced, is usually stored as brightness and colour (YUV), may be HDR
or in a wide colour space, may have pixels that are not square, and may lie on its side. Tags on the
picture tell of each, and any of them can change in the middle of a video, as can its size.

This module imports the package ``av``, and so is itself imported only when a video is decoded.
"""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import Colorspace, VideoReformatter

from fiqa_lab.core.media import colour
from fiqa_lab.core.media.colour import UNSPECIFIED
from fiqa_lab.core.media.hdr import HDR_TRANSFERS

MAX_PIXEL_ASPECT = 4  # a frame's width is stretched or squeezed by at most this factor
#: The codes (ITU-T H.273) of the matrices from YUV to RGB that FFmpeg can apply.
KNOWN_MATRICES = (1, 4, 5, 6, 7, 9)
BT2020 = 9  # the code of that standard's primaries
#: Without a tag, players take a picture for high definition (BT.709) if it is this wide or over
#: this high, in pixels, and otherwise for standard definition (BT.601).
HD_WIDTH = 1280
SD_HEIGHT = 576
#: The codes of the primaries and the transfer curves of standard definition. They are so often
#: stated by habit alone that players leave them unconverted.
SD_PRIMARIES = (5, 6, 7)
SD_TRANSFERS = (4, 5)
#: Which field comes first, top or bottom, by FFmpeg's code for the field order of a stream.
FIRST_FIELDS = {2: "tff", 3: "bff", 4: "tff", 5: "bff"}


class Picture(NamedTuple):
    """A picture as the decoder gives it.

    Attributes:
        frame: Its values and tags.
        pixel_aspect: A stored pixel's width over its height.
    """

    frame: av.VideoFrame
    pixel_aspect: float


TimedPictures = Iterable[tuple[float, Picture]]


def deinterlaced(pictures: TimedPictures, field_order: int) -> TimedPictures:
    """Yields each picture with its time, and makes those that are interlaced whole.

    An interlaced picture weaves together two moments, or *fields*, one on its even lines and one on
    the odd. FFmpeg's filter ``bwdif`` keeps the first, and fills in the rest from the pictures
    around it.

    Args:
        field_order: FFmpeg's code for what the container says of all the pictures, or 0. It counts
            only until a picture is tagged as interlaced. From then on, each one's own tag does.
    """
    first_field = FIRST_FIELDS.get(field_order)
    for (is_tagged, *_), run in groupby(pictures, lambda timed: _layout(timed[1].frame)):
        if is_tagged:
            first_field = None
        if is_tagged or first_field:
            yield from _through_bwdif(run, first_field or "auto")
        else:
            yield from run


def _layout(frame: av.VideoFrame) -> tuple[object, ...]:
    """Returns whether a picture is interlaced, and then all else that a filter is set up for."""
    size = (frame.width, frame.height)
    return frame.interlaced_frame, size, frame.format.name, frame.colorspace, frame.color_range


def _through_bwdif(pictures: TimedPictures, first_field: str) -> TimedPictures:
    """Deinterlaces pictures of one layout. The filter gives each once it has seen the next."""
    graph = av.filter.Graph()
    waiting: deque[tuple[float, float]] = deque()

    def finished() -> TimedPictures:
        with suppress(av.error.BlockingIOError, av.error.EOFError):
            while True:
                frame = graph.vpull()
                time, pixel_aspect = waiting.popleft()
                yield time, Picture(frame, pixel_aspect)

    for number, (time, (frame, pixel_aspect)) in enumerate(pictures):
        if number == 0:
            source = graph.add(
                "buffer",
                video_size=f"{frame.width}x{frame.height}",
                pix_fmt=frame.format.name,
                colorspace=str(frame.colorspace),
                range=str(frame.color_range),
                time_base="1",
            )
            bwdif = graph.add("bwdif", mode="send_frame", parity=first_field)
            graph.link_nodes(source, bwdif, graph.add("buffersink")).configure()
        frame.pts = number
        waiting.append((time, pixel_aspect))
        graph.vpush(frame)
        yield from finished()
    graph.vpush(None)
    yield from finished()


class Display:
    """Converts the pictures of one video to RGB, and remembers the tags that only some carry.

    Args:
        codec_name: FFmpeg's name for the video's codec.
    """

    def __init__(self, codec_name: str) -> None:
        # FFmpeg gives a name to a PNG's profile. PyAV frees that twice, which ends the process.
        self._has_readable_tags = "png" not in codec_name
        self._scaler = VideoReformatter()
        self._display_matrix: bytes | None = None

    def pixels(self, picture: Picture) -> np.ndarray:
        """Returns a picture as sRGB bytes, ``[H, W, 3]``, upright and with square pixels."""
        frame = picture.frame
        # ``frame.side_data`` would tie the frame into a cycle, which keeps its memory for long.
        tags: Any = {}
        if self._has_readable_tags:
            tags = SideDataContainer(frame)  # type: ignore[call-arg]
        if "DISPLAYMATRIX" in tags:
            self._display_matrix = bytes(tags["DISPLAYMATRIX"])
        conversion = _conversion(frame, bytes(tags.get("ICC_PROFILE", b"")))
        stretch = min(max(picture.pixel_aspect, 1 / MAX_PIXEL_ASPECT), MAX_PIXEL_ASPECT)
        has_fine_steps = conversion and frame.format.components[0].bits > 8
        values = self._scaler.reformat(
            frame,
            width=max(1, round(frame.width * stretch)),
            format="rgb48le" if has_fine_steps else "rgb24",
            src_colorspace=_guessed_matrix(frame),
            threads=1,  # starting more takes longer than the work
        ).to_ndarray()
        pixels = conversion(values) if conversion else values
        return _upright(pixels, self._display_matrix) if self._display_matrix else pixels


def _guessed_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """Returns the matrix from YUV to RGB that a player assumes, or ``None`` to follow the tag."""
    if frame.colorspace in KNOWN_MATRICES or frame.format.is_rgb:
        return None
    if frame.color_primaries == BT2020 or frame.color_trc in HDR_TRANSFERS:
        return Colorspace.BT2020
    is_hd = frame.width >= HD_WIDTH or frame.height > SD_HEIGHT
    return Colorspace.ITU709 if is_hd else Colorspace.ITU601


def _conversion(frame: av.VideoFrame, profile: bytes) -> colour.Conversion | None:
    """Returns the conversion of a picture's RGB values to sRGB, or ``None`` if they need none."""
    if frame.color_trc in HDR_TRANSFERS:
        primaries = BT2020 if frame.color_primaries == UNSPECIFIED else frame.color_primaries
        return colour.from_cicp(primaries, frame.color_trc)
    if colour.profile_space(profile) == b"RGB":
        return colour.from_profile(profile)
    return colour.from_cicp(
        UNSPECIFIED if frame.color_primaries in SD_PRIMARIES else frame.color_primaries,
        UNSPECIFIED if frame.color_trc in SD_TRANSFERS else frame.color_trc,
    )


def _upright(pixels: np.ndarray, display_matrix: bytes) -> np.ndarray:
    """Returns pixels turned and mirrored as a *display matrix* asks.

    Phones store a video as the sensor saw it, and attach that matrix for the player.
    """
    # The matrix is 3 x 3, with the rows (a, b, _), (c, d, _) and one that is not needed here. It
    # takes (x, y) to (a x + c y, b x + d y). Only quarter turns and mirrors are applied: a swap of
    # the axes if |b| > |a|, and then a flip of each axis whose factor is negative.
    a, b, _, c, d = np.frombuffer(display_matrix, "i4")[:5].tolist()
    swaps_axes = abs(b) > abs(a)
    if swaps_axes:
        pixels = cv2.transpose(pixels)
    if (c if swaps_axes else a) < 0:
        pixels = cv2.flip(pixels, 1)
    if (b if swaps_axes else d) < 0:
        pixels = cv2.flip(pixels, 0)
    return pixels
