"""Tells videos and animations from other files by their content, and opens videos for decoding.

A *container* is a video file's format, such as MP4, which wraps streams of pictures and of sound.
A *bare stream*, such as H.264 as security recorders save it, has none. FFmpeg reads both, through
the package ``av``, which is imported only when a file is neither an image nor text.
"""

import io
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from PIL import Image

from fiqa_lab.core.media.images import FORMATS, BadImage
from fiqa_lab.process.installation import missing_extra_message

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video.stream import VideoStream

#: The formats that FFmpeg may open: containers, and then bare streams. Playlists are left out, as
#: they would make it open other files or URLs.
FFMPEG_FORMATS = (
    *("mov", "matroska", "avi", "asf", "flv", "live_flv", "mpeg", "mpegts", "ogg", "mxf", "nut"),
    *("ivf", "rm", "dv", "wtv", "gxf", "dhav", "hxvs", "ifv", "mxg", "yuv4mpegpipe", "mpjpeg"),
    *("h263", "h264", "hevc", "vvc", "m4v", "mpegvideo", "vc1", "av1", "obu", "dirac", "dnxhd"),
    "mjpeg",
)
#: A file whose content is not recognised counts as a damaged video if it has one of these suffixes.
VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv", ".mxf"),
    *(".mpg", ".mpeg", ".vob", ".mts", ".m2ts", ".m2t", ".ts", ".h264", ".h265", ".hevc"),
}
TYPESCRIPT_SUFFIXES = (".ts", ".mts")  # text is no damaged video if it has one of these
JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".jpe", ".mpo")
MOTION_JPEG_SUFFIXES = (".mjpg", ".mjpeg")
HEAD_BYTES = 4096  # this much of a file is read first
PROBE_BYTES = 2**13  # FFmpeg looks only this far to tell whether a file is a video at all
START_CODES = (b"\0\0\1", b"\0\0\0\1")  # each unit of most bare streams begins with one
#: A Motion JPEG stream is one JPEG after another. A photograph may have a second JPEG after it too,
#: such as a depth map. So a stream must have ``MOTION_JPEG_FRAMES`` of one size and kind within
#: ``MOTION_JPEG_BYTES``, which all begin alike for ``JPEG_START_BYTES``.
MOTION_JPEG_FRAMES = 3
MOTION_JPEG_BYTES = 2**22
JPEG_START_BYTES = 12
JPEG_START = b"\xff\xd8\xff"
JPEG_END = b"\xff\xd9"
WEBP_ANIMATION_FLAG = 2
#: HEIF, AVIF and Canon's raw photographs are built like MP4, but name one of these *brands*.
#: A HEIF file whose main brand is ``msf1`` is a sequence all the same.
PHOTOGRAPH_BRANDS = (b"heic", b"heix", b"mif1", b"mif2", b"avif", b"crx ")
#: Eight packets of MPEG-TS in a row. Each begins with a G, and takes 188, 192 or 204 bytes.
TS_PACKETS = re.compile(rb"(G.{187}){8}|(G.{191}){8}|(G.{203}){8}", re.DOTALL)
#: How the usual containers begin: MP4, Matroska, AVI, Ogg, FLV, ASF and MPEG-PS.
CONTAINER_START = re.compile(
    rb"....ftyp|\x1aE\xdf\xa3|RIFF....AVI |OggS|FLV\x01|0&\xb2u|\x00\x00\x01\xba", re.DOTALL
)
CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")  # text has none

#: A file: its path, its contents, or the open file.
MediaFile = Path | bytes | BinaryIO


class Content(Enum):
    """What a file holds, as far as its beginning tells."""

    STILL = auto()  # which includes MPO, a TIFF of several pages, and a phone's motion photo
    ANIMATION = auto()  # a GIF, WebP, PNG or AVIF with several frames
    MOTION_JPEG = auto()
    VIDEO = auto()  # or, by its suffix, a video that is too damaged to recognise
    OTHER = auto()


def is_video(source: Path | bytes) -> bool:
    """Returns whether a file, or a file's contents, is a video or an animation."""
    return content_of(source) not in (Content.STILL, Content.OTHER)


def content_of(source: Path | bytes) -> Content:
    """Returns what a file holds. A pipe is not read, since it can be read only once."""
    suffix = suffix_of(source)
    with suppress(OSError, ValueError):  # the second is for a path that no file can have
        if isinstance(source, bytes) or source.is_file():
            with opened(source) as file:
                return image_content(file, suffix) or _other_content(file, suffix)
    return Content.VIDEO if suffix in VIDEO_SUFFIXES else Content.OTHER


def suffix_of(source: MediaFile) -> str:
    """Returns a path's suffix in lower case, and an empty one for any other source.

    A suffix decides only what the content leaves open, and how much of a file is worth reading.
    """
    return source.suffix.lower() if isinstance(source, Path) else ""


@contextmanager
def opened(source: MediaFile) -> Iterator[BinaryIO]:
    """Gives a file that begins at position 0 and can be read in any order.

    A caller's open file is left open. If it cannot be read so, the rest of it is read into memory.
    """
    if isinstance(source, Path):
        with source.open("rb") as file, opened(file) as seekable:
            yield seekable
    elif isinstance(source, bytes):
        yield io.BytesIO(source)
    elif hasattr(source, "seekable") and source.seekable() and source.tell() == 0:
        yield source
    else:
        yield io.BytesIO(source.read())


def _other_content(file: BinaryIO, suffix: str) -> Content:
    """Returns whether a file that is no image holds a video."""
    file.seek(0)
    head = file.read(HEAD_BYTES)
    is_text = head and not CONTROL_BYTE.search(head) and not head.startswith(b"YUV4MPEG")
    # A recorder's bare stream may begin between key frames, and is then recognised only later.
    probe_bytes = None if head.startswith(START_CODES) else PROBE_BYTES
    if suffix in VIDEO_SUFFIXES:
        is_program = is_text and suffix in TYPESCRIPT_SUFFIXES
        is_other = is_program or _has_pictures(file, probe_bytes) is False
        return Content.OTHER if is_other else Content.VIDEO
    if is_text:
        return Content.OTHER
    if not find_spec("av") and (CONTAINER_START.match(head) or TS_PACKETS.search(head)):
        message = missing_extra_message("A file seems to be a video, and reading it", "video")
        logging.getLogger("fiqa_lab").warning(message)
    return Content.VIDEO if _has_pictures(file, probe_bytes) else Content.OTHER


def image_content(file: BinaryIO, suffix: str) -> Content | None:
    """Returns what a file in one of the image formats holds, or ``None`` for any other file.

    Every photograph passes through here, so the usual formats are judged by their first bytes.
    """
    head = file.read(HEAD_BYTES)
    if head.startswith(JPEG_START):
        if suffix in MOTION_JPEG_SUFFIXES:
            return Content.MOTION_JPEG
        is_photograph = suffix in JPEG_SUFFIXES or b"Exif\0" in head or b"MPF\0" in head
        if not is_photograph and _is_motion_jpeg(head + file.read(MOTION_JPEG_BYTES)):
            return Content.MOTION_JPEG
        return Content.STILL
    if head.startswith(b"\x89PNG") and b"IDAT" in head and b"acTL" not in head:
        return Content.STILL  # the chunk that announces an animation comes before the pixels
    if head[8:12] == b"WEBP":
        is_animated = head[12:16] == b"VP8X" and int.from_bytes(head[20:21]) & WEBP_ANIMATION_FLAG
        if not is_animated:
            return Content.STILL
    if head[4:8] == b"ftyp":
        brands = head[8 : int.from_bytes(head[:4])]
        if b"avis" not in brands:  # an AVIF sequence
            is_photograph = any(brand in brands for brand in PHOTOGRAPH_BRANDS)
            return Content.STILL if is_photograph and not brands.startswith(b"msf1") else None
    try:
        with Image.open(file, formats=FORMATS) as image:
            can_move = image.format in ("GIF", "WEBP", "PNG", "AVIF")
            is_animated = can_move and getattr(image, "is_animated", False)
    except Image.DecompressionBombError:
        return Content.STILL
    except Exception:  # each decoder has its own ways to fail
        return None
    return Content.ANIMATION if is_animated else Content.STILL


def _is_motion_jpeg(data: bytes) -> bool:
    """Returns whether a file's first bytes are several JPEGs of one size and kind."""
    start = data[:JPEG_START_BYTES]
    frames = data[JPEG_START_BYTES:].split(JPEG_END + start, MOTION_JPEG_FRAMES - 1)
    if len(frames) < MOTION_JPEG_FRAMES:
        return False
    try:
        images = [Image.open(io.BytesIO(start + frame), formats=["JPEG"]) for frame in frames]
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
    return len({(image.size, image.mode) for image in images}) == 1


def _has_pictures(file: BinaryIO, probe_bytes: int | None) -> bool | None:
    """Returns whether FFmpeg finds video in a file, False for sound alone, or else ``None``."""
    if find_spec("av"):
        with suppress(BadImage), open_container(file, probe_bytes=probe_bytes) as container:
            stream = video_stream(container)
            if stream is None and container.streams.audio:
                return False
            if stream is not None and stream.codec_context and stream.codec_context.width:
                return True
    return None


def open_container(
    file: BinaryIO, format_name: str | None = None, probe_bytes: int | None = None
) -> "InputContainer":
    """Opens a file with FFmpeg, which is allowed to read nothing else.

    Args:
        file: A file from ``opened``.
        format_name: FFmpeg's name for its format. By default FFmpeg finds it from the content.
        probe_bytes: How far FFmpeg may look to find the format. By default that is a megabyte.

    Raises:
        BadImage: If FFmpeg cannot read the file.
    """
    import av

    options = {"format_whitelist": ",".join(FFMPEG_FORMATS), "protocol_whitelist": "none"}
    # PyAV warns of an option that the format does not have, so these two are given only if needed.
    file.seek(0)
    head = file.read(HEAD_BYTES)
    if head.startswith(b"FLV"):
        options["flv_full_metadata"] = "1"  # which includes the size of the whole file
    elif TS_PACKETS.search(head):
        # Recordings that were joined may number their streams differently.
        options["merge_pmt_versions"] = "1"
    if probe_bytes:
        options["formatprobesize"] = str(probe_bytes)
    # PyAV 18 fails on a tag that is not UTF-8 unless it is told otherwise. Later versions do not
    # fail, and refuse to be told.
    is_strict = hasattr(av.container.Container, "metadata_errors")
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if is_strict else {}
    file.seek(0)
    try:
        return av.open(_FileForFFmpeg(file), "r", format_name, container_options=options, **lenient)
    except av.FFmpegError as error:
        raise BadImage("unreadable") from error


def video_stream(container: "InputContainer") -> "VideoStream | None":
    """Returns the stream that a player would show, or ``None``. Cover art is no such stream."""
    from av.stream import Disposition

    best = container.streams.best("video")
    moving = [s for s in container.streams.video if Disposition.attached_pic not in s.disposition]
    return max(moving, key=lambda stream: stream is best, default=None)


class _FileForFFmpeg:
    """A file without its name, whose suffix would sway FFmpeg's guess of the format."""

    def __init__(self, file: BinaryIO) -> None:
        self.read = file.read
        self.tell = file.tell
        self._file = file

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Returns the new position, or -1 for one that no file has, as FFmpeg expects."""
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):
            return -1
