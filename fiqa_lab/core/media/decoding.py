"""Decodes the pictures of a video file with FFmpeg, and notices if some of them are lost.

A *packet* is a piece of the file that holds one encoded picture. A *stamp* is the time that the
file states for a picture, which the module ``clock`` checks.

This module imports the package ``av``, and so is itself imported only when a video is decoded.
"""

import io
import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.format import Flags

from fiqa_lab.core.media.clock import timed
from fiqa_lab.core.media.containers import open_container, video_stream
from fiqa_lab.core.media.display import Display, Picture, deinterlaced
from fiqa_lab.core.media.endings import breaks_off
from fiqa_lab.core.media.images import BadImage
from fiqa_lab.core.media.joined import recordings, without_long_padding

FALLBACK_FRAME_RATE = 25  # frames a second, for a file that states no believable rate
MAX_FRAME_RATE = 1000  # from this up, a stated rate is taken to be that of the file's clock
#: In a format whose clock may be reset, as MPEG-TS's may, a step of more seconds than this is no
#: pause. It is a joint between recordings, or the clock wrapping round.
MAX_PAUSE = 3600
#: The decoder pads each picture, so its own limit is this many pixels above twice ours.
PADDING_PIXELS = 2**16
#: Where Ogg files are joined, FFmpeg passes on the second one's headers, which begin so for VP8.
OGG_HEADER = b"OVP80"
END_BYTES = 2**22  # this much of an MPEG-TS file's end is searched for a stream that began late
FFMPEG_MAX_INT = 2**31 - 1
#: In these codecs, every picture says whether it is interlaced, which outranks the container.
SELF_TAGGING_CODECS = ("mpeg2video", "prores", "dvvideo", "dnxhd", "vc1")

#: Each frame's time in seconds, and a function that makes its RGB pixels if they are wanted.
LazyFrames = Iterator[tuple[float, Callable[[], np.ndarray]]]


def decoded_frames(file: BinaryIO, format_name: str | None, max_pixels: int) -> LazyFrames:
    """Yields a video file's frames. Recordings that were joined play one after the other.

    Args:
        format_name: FFmpeg's name for the file's format, or ``None`` to have FFmpeg find it.

    Raises:
        BadImage: If the file has no video that can be decoded, or is too large. Or, after the last
            frame, if it is truncated.
    """
    file = without_long_padding(file)
    next_time = 0.0
    is_truncated = False
    for recording in recordings(file):
        start = next_time
        try:
            with open_container(recording, format_name) as container:
                decoder = _Decoder(container, max_pixels)
                for time, make_pixels in _frames_of_recording(recording, container, decoder):
                    yield start + time, make_pixels
                    next_time = start + time + decoder.step
        except BadImage as error:
            if str(error) == "too_large" or recording is file:
                raise
            is_truncated = True  # the other recordings may be whole
    if is_truncated:
        raise BadImage("truncated")


def _frames_of_recording(
    file: BinaryIO, container: InputContainer, decoder: "_Decoder"
) -> LazyFrames:
    """Yields the frames of one recording, timed from 0, and raises as ``decoded_frames`` does."""
    may_be_reset = _has_flag(container, Flags.ts_discont)
    pictures = timed(decoder.pictures(), decoder.step, MAX_PAUSE if may_be_reset else math.inf)
    display = Display(decoder.codec_name)
    for time, picture in deinterlaced(pictures, decoder.field_order):
        yield time, partial(display.pixels, picture)
    if decoder.is_too_large:
        raise BadImage("too_large")
    is_lost = decoder.has_lost_pictures or _has_unseen_video(file, container, decoder.last_position)
    if is_lost or breaks_off(file, container):
        raise BadImage("truncated")


def _has_unseen_video(file: BinaryIO, container: InputContainer, position: int) -> bool:
    """Returns whether an MPEG-TS file goes on after ``position`` with another channel's video.

    That happens if recordings of unlike devices are joined. PyAV passes over such a late stream.
    """
    if container.format.name != "mpegts":
        return False
    seen = {stream.id for stream in container.streams}
    size = file.seek(0, os.SEEK_END)
    file.seek(max(position, size - END_BYTES))
    with suppress(BadImage), open_container(io.BytesIO(file.read()), "mpegts") as end:
        return any(stream.id not in seen for stream in end.streams.video)
    return False


def _has_flag(container: InputContainer, flags: Flags) -> bool:
    """Returns whether FFmpeg marks the container's format with any of these flags."""
    stated: Any = container.format.flags  # a number, though av's type hints say otherwise
    return bool(stated & flags.value)


class _Decoder:
    """Decodes a container's video stream as far as it can, and keeps a record of what went wrong.

    Attributes:
        codec_name: FFmpeg's name for the codec.
        step: The time between pictures that the file states, in seconds.
        field_order: FFmpeg's code for the interlacing that the container states, or 0.
        last_position: Where in the file the latest packet began, in bytes.
        is_too_large: Whether decoding stopped at a picture of more than ``max_pixels`` pixels.
        has_lost_pictures: Whether a picture after the first could not be decoded, or only in part.
            A recording may well begin with pictures that need earlier ones.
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
        # In MPEG-TS and in bare streams, a damaged picture may be the only sign of a cut. A decoder
        # with several threads reports that damage only now and then, so these get one thread.
        is_headerless = _has_flag(container, Flags.ts_discont | Flags.no_timestamps)
        self._reports_damage = is_headerless
        if self._reports_damage:
            self._codec.thread_count = 1
        else:
            self._codec.thread_type = "AUTO"
        limit = min(2 * max_pixels + PADDING_PIXELS, FFMPEG_MAX_INT)
        self._codec.options = {"max_pixels": str(limit)}
        rates = (stream.guessed_rate, stream.average_rate, FALLBACK_FRAME_RATE)
        self.step = 1 / next(float(rate) for rate in rates if rate and rate < MAX_FRAME_RATE)
        self.codec_name = self._codec.name
        # Without a header to state a field order, FFmpeg gives that of some early picture.
        follows_tags = is_headerless or self.codec_name in SELF_TAGGING_CODECS
        self.field_order = 0 if follows_tags else self._codec.field_order
        self.last_position = 0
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
        has_had_whole_key_frame = False
        for frame in self._frames():
            if frame.width * frame.height > self._max_pixels:
                self.is_too_large = True
                return
            if follows_codec and frame.key_frame:
                pixel_aspect = float(self._codec.sample_aspect_ratio or 1)
            if frame.is_corrupt:
                self.has_lost_pictures |= has_had_whole_key_frame and self._reports_damage
            elif frame.key_frame:
                has_had_whole_key_frame = True
            ticks = frame.dts if is_avi else frame.pts
            stamp = None if ticks is None else ticks * float(self._stream.time_base or 0)
            yield stamp, Picture(frame, pixel_aspect)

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
                # PyAV ends with a blank packet for each stream. Version 18 then fails if a stream
                # has begun in the middle of the file, so it is not asked for more.
                if not packet.size and packet.pts is None and packet.dts is None:
                    break
                # An empty packet would tell the decoder that the stream has ended.
                if packet.size and memoryview(packet)[: len(OGG_HEADER)] != OGG_HEADER:
                    # A joint between recordings also marks a packet so, though nothing is lost.
                    is_last_damaged = packet.is_corrupt
                    self.last_position = max(self.last_position, packet.pos or 0)
                    yield packet
        except av.FFmpegError:
            # A web camera's stream of JPEGs always ends so, with a boundary that nothing follows.
            # So does a NUT file that is padded.
            is_last_damaged |= self._container.format.name not in ("mpjpeg", "nut")
        self.has_lost_pictures |= is_last_damaged
        yield None
