"""Writes small video files for tests. It needs only NumPy and ``av``, in any supported version."""

import io
from fractions import Fraction

import av
import numpy as np

from fiqa_lab.core.media.images import BadImage
from fiqa_lab.core.media.video import video_frames

QUICK = {
    "libx264": {"preset": "veryfast", "crf": "10"},
    "libx265": {"preset": "ultrafast", "crf": "8", "x265-params": "log-level=none:pools=none"},
    "libvpx": {"deadline": "realtime", "cpu-used": "8", "threads": "1"},
}


def noise(count, width=64, height=48):
    return np.random.default_rng(0).integers(256, size=(count, height, width, 3), dtype="u1")


def encoded(
    pictures,
    container="mp4",
    codec="libx264",
    *,
    rate=25,
    stamps=None,
    sound=None,
    options=None,
    codec_options=None,
    prepare=None,
    seekable=True,
    **tags,
):
    """Returns a video's bytes.

    Args:
        pictures: RGB arrays, or frames of ``av``.
        stamps: Each picture's time in seconds. They must rise.
        sound: A codec and a number of seconds.
        prepare: Is given the file and the stream before anything is written.
        tags: Attributes of the encoder, such as ``pix_fmt``.
    """
    file = io.BytesIO()
    target = file if seekable else type("Pipe", (), {"write": file.write})()
    frames = [
        av.VideoFrame.from_ndarray(np.ascontiguousarray(p), "rgb24") if hasattr(p, "shape") else p
        for p in pictures
    ]
    with av.open(target, "w", container, options=options) as media:
        stream = media.add_stream(codec, rate, QUICK.get(codec, {}) | (codec_options or {}))
        settings = {"width": frames[0].width, "height": frames[0].height, "pix_fmt": "yuv420p"}
        if stamps is not None:
            settings["time_base"] = Fraction(1, 1000)
        for name, value in (settings | tags).items():
            setattr(stream.codec_context, name, value)
        audio = media.add_stream(sound[0], 48000) if sound else None
        if prepare:
            prepare(media, stream)
        for number, frame in enumerate(frames):
            frame.pts = number if stamps is None else round(1000 * stamps[number])
            media.mux(stream.encode(frame))
        media.mux(stream.encode())
        if audio:
            write_silence(media, audio, sound[1])
    return file.getvalue()


def write_silence(media, audio, seconds):
    for number in range(round(25 * seconds)):
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 3840), "i2"), "s16", "stereo")
        silence.sample_rate = 48000
        silence.pts = 1920 * number
        media.mux(audio.encode(silence))
    media.mux(audio.encode())


def read(video, rate=30):
    """Returns a video's frames, and ``ok`` or the status with which reading ended."""
    frames = []
    try:
        for frame in video_frames(video, rate, 10**7):
            frames.append(frame)
    except BadImage as error:
        return frames, str(error)
    return frames, "ok"
