"""Decodes the pictures of a video file with FFmpeg, and notices if some of them are lost.

A *packet* is a piece of the file that holds one encoded picture. A *stamp* is the time that the
file states for a picture, which the module ``clock`` checks.

This module imports the package ``av``, and so is itself imported only when a video is decoded.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.format import Flags

from fiqa_lab.core.media.clock import timed
from fiqa_lab.core.media.containers import video_stream
from fiqa_lab.core.media.display import Display, Picture, deinterlaced
from fiqa_lab.core.media.endings import breaks_off
from fiqa_lab.core.media.images import BadImage

FALLBACK_FRAME_RATE = 25  # frames a second, for a file that states no believable rate
MAX_FRAME_RATE = 1000  # from this up, a stated rate is taken to be that of the file's clock
#: In a format whose clock may be reset, as MPEG-TS's may, a step of more seconds than this is no
#: pause. It is a joint between recordings, or the clock wrapping round.
MAX_PAUSE = 3600
#: The decoder pads each picture, so its own limit is this many pixels above twice ours.
PADDING_PIXELS = 2**16
#: The picture that a file ends in may be shown up to this many pictures before the last.
REORDERED_PICTURES = 8
#: Where Ogg files are joined, FFmpeg passes on the second one's headers, which begin so for VP8.
OGG_HEADER = b"OVP80"
FFMPEG_MAX_INT = 2**31 - 1

#: Each frame's time in seconds, and a function that makes its RGB pixels if they are wanted.
LazyFrames = Iterator[tuple[float, Callable[[], np.ndarray]]]


def decoded_frames(file: BinaryIO, container: InputContainer, max_pixels: int) -> LazyFrames:
    """Yields the frames of a file that FFmpeg has opened as ``container``.

    Raises:
        BadImage: If the file has no video that can be decoded, or is too large. Or, after the last
            frame, if it is truncated.
    """
    decoder = _Decoder(container, max_pixels)
    may_be_reset = _has_flag(container, Flags.ts_discont)
    pictures = timed(decoder.pictures(), decoder.step, MAX_PAUSE if may_be_reset else math.inf)
    display = Display(decoder.codec_name)
    for time, picture in deinterlaced(pictures):
        yield time, partial(display.pixels, picture)
    if decoder.is_too_large:
        raise BadImage("too_large")
    if decoder.has_lost_pictures or breaks_off(file, container):
        raise BadImage("truncated")


def _has_flag(container: InputContainer, flags: Flags) -> bool:
    """Returns whether FFmpeg marks the container's format with any of these flags."""
    stated: Any = container.format.flags  # a number, though av's type hints say otherwise
    return bool(stated & flags.value)


class _Decoder:
    """Decodes a container's video stream as far as it can, and keeps a record of what went wrong.

    Attributes:
        codec_name: FFmpeg's name for the codec.
        step: The time between pictures that the file states, in seconds.
        is_too_large: Whether decoding stopped at a picture of more than ``max_pixels`` pixels.
        has_lost_pictures: Whether a picture after the first could not be decoded, or one of the
            last only in part. A recording may well begin with pictures that need earlier ones.
    """

    def __init__(self, container: InputContainer, max_pixels: int) -> None:
        stream = video_stream(container)
        if stream is None:
            raise BadImage("unreadable")
        if stream.codec_context is None:
            logging.getLogger("fiqa_lab").warning(
                "A video is unreadable because this version of the package av does not know its "
                "codec. If a player can show it, convert it to a common codec, such as H.264."
            )
            raise BadImage("unreadable")
        self._container = container
        self._stream = stream
        self._codec = stream.codec_context
        self._max_pixels = max_pixels
        if self._codec.width * self._codec.height > max_pixels:
            raise BadImage("too_large")
        if _has_flag(container, Flags.ts_discont | Flags.no_timestamps):
            # In MPEG-TS and in bare streams, a damaged picture may be the only sign of a cut. A
            # decoder with several threads reports that damage only now and then.
            self._codec.thread_count = 1
        else:
            self._codec.thread_type = "AUTO"
        limit = min(2 * max_pixels + PADDING_PIXELS, FFMPEG_MAX_INT)
        self._codec.options = {"max_pixels": str(limit)}
        rates = (stream.guessed_rate, stream.average_rate, FALLBACK_FRAME_RATE)
        self.step = 1 / next(float(rate) for rate in rates if rate and rate < MAX_FRAME_RATE)
        self.codec_name = self._codec.name
        self.is_too_large = False
        self.has_lost_pictures = False

    def pictures(self) -> Iterator[tuple[float | None, Picture]]:
        """Yields each picture in the order of showing, with its stamp in seconds or ``None``."""
        # The container's word on the pixels' shape outranks the codec's, which can change.
        stated_aspect = self._stream.sample_aspect_ratio
        follows_codec = stated_aspect == self._codec.sample_aspect_ratio
        pixel_aspect = float(stated_aspect or 1)
        # AVI stores only the times of decoding, from which FFmpeg guesses those of showing badly.
        is_avi = self._container.format.name == "avi"
        last_are_damaged: deque[bool] = deque(maxlen=REORDERED_PICTURES)
        for frame in self._frames():
            if frame.width * frame.height > self._max_pixels:
                self.is_too_large = True
                return
            if follows_codec and frame.key_frame:
                pixel_aspect = float(self._codec.sample_aspect_ratio or 1)
            if last_are_damaged or not frame.is_corrupt:
                last_are_damaged.append(frame.is_corrupt)
            ticks = frame.dts if is_avi else frame.pts
            stamp = None if ticks is None else ticks * float(self._stream.time_base or 0)
            yield stamp, Picture(frame, pixel_aspect)
        self.has_lost_pictures |= any(last_are_damaged)

    def _frames(self) -> Iterator[av.VideoFrame]:
        """Yields all that the decoder gives, going on past any packet that it refuses."""
        has_begun = False
        for packet in self._packets():
            try:
                frames = self._codec.decode(packet)
            except MemoryError:  # which is no fault of the file
                raise
            except av.error.EOFError:  # the decoder has given all that it held
                return
            except av.FFmpegError:
                self.has_lost_pictures |= has_begun
                continue
            has_begun |= bool(frames)
            yield from frames

    def _packets(self) -> Iterator[av.Packet | None]:
        """Yields the stream's packets, and then ``None``, which asks for the pictures held back."""
        is_last_damaged = False
        try:
            for packet in self._container.demux(self._stream):
                # An empty packet would tell the decoder that the stream has ended.
                if packet.size and memoryview(packet)[: len(OGG_HEADER)] != OGG_HEADER:
                    # A joint between recordings also marks a packet so, though nothing is lost.
                    is_last_damaged = packet.is_corrupt
                    yield packet
        except av.FFmpegError:
            # A web camera's stream of JPEGs always ends so, with a boundary that nothing follows.
            is_last_damaged |= self._container.format.name != "mpjpeg"
        self.has_lost_pictures |= is_last_damaged
        yield None
