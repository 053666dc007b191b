"""Video files of many kinds: their times, their ends, their pixels, and how they are recognised.

Nothing here needs more than a bundle does, so the file can be run under any version of ``av``.
"""

import io
import os
import struct
import threading
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageCms
from videos import encoded, noise, read, write_silence

from fiqa_lab.core.media.clock import timed
from fiqa_lab.core.media.containers import is_video
from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.core.media.thinning import thinned
from fiqa_lab.errors import UserError

COUNT = 24
STEADY = np.arange(COUNT) / 25
FRAGMENTED = {"movflags": "frag_keyframe+empty_moov"}


def times_of(video):
    frames, status = read(video)
    assert status == "ok" and [frame.number for frame in frames] == list(range(len(frames)))
    return [frame.time for frame in frames]


def restamped(video, container, stamps):
    """Returns the video with these stamps, in seconds, which need not rise."""
    file = io.BytesIO()
    with av.open(io.BytesIO(video)) as source, av.open(file, "w", container) as media:
        stream = media.add_stream_from_template(source.streams.video[0])
        for packet, stamp in zip(source.demux(), stamps, strict=False):
            packet.pts = round((100 + stamp) / packet.time_base)
            packet.stream = stream
            media.mux(packet)
    return file.getvalue()


# The clock.

N = np.arange(60)
FAULTY_STAMPS = {
    "far from zero": N / 25 + 9e4,
    "one late": N / 25 + 60 * (N == 10),
    "one a little late": N / 25 + 0.2 * (N == 10),
    "the first late": N / 25 + 60 * (N == 0),
    "the second late": N / 25 + 60 * (N == 1),
    "five late": N / 25 + 60 * (N // 5 == 2),
    "one early": N / 25 - 60 * (N == 10),
    "twenty early": N / 25 - 60 * (N // 20 == 1),
    "restarts": N % 7 / 25,
    "a restart, and then one early": N % 30 / 25 - 60 * (N == 45),
    "a restart, and then one late": N % 30 / 25 + 60 * (N == 45),
    "all the same": 0 * N,
    "pairs": N // 2 * 2 / 25,
    "whole seconds": N // 25,
    "held by a tick": np.where(N < 20, N / 25, 19 / 25 + (N - 19) / 1000),
    "some missing": [None if n % 3 == 0 else n / 25 for n in N],
}


@pytest.mark.parametrize("fault", FAULTY_STAMPS)
def test_faulty_stamps_give_steady_times(fault):
    times, frames = zip(*timed(zip(FAULTY_STAMPS[fault], N, strict=True), 1 / 25), strict=True)
    assert list(frames) == list(N) and times == pytest.approx(N / 25, abs=1e-6)


def test_rising_stamps_are_kept_and_any_others_are_made_to_rise():
    rng = np.random.default_rng(0)
    for _ in range(50):
        stamps = rng.choice([0.004, 0.033, 0.04, 0.5, 90], 40).cumsum()
        times = [time for time, _ in timed(zip(stamps, stamps, strict=True), 1 / 25)]
        assert times == pytest.approx(stamps - stamps[0])
        shuffled = zip(rng.choice(stamps, 40), stamps, strict=True)
        assert (np.diff([time for time, _ in timed(shuffled, 1 / 25)]) > 0).all()


@pytest.mark.parametrize("container", ["mpegts", "matroska", "flv"])
def test_a_file_with_a_late_stamp_or_a_restart_keeps_every_frame(container):
    video = encoded(noise(COUNT), "matroska", codec_options={"bf": "0"})
    late = STEADY + 60 * (np.arange(COUNT) == 10)
    for stamps in (late, np.tile(STEADY[:12], 2)):
        assert times_of(restamped(video, container, stamps)) == pytest.approx(STEADY)
    paused = STEADY + 60 * (np.arange(COUNT) >= 10)
    assert times_of(restamped(video, container, paused)) == pytest.approx(paused)
    frames, _ = read(restamped(video, container, late), rate=5)
    assert [frame.number for frame in frames] == [0, 4, 9, 14, 19]


@pytest.mark.parametrize(
    ("container", "codec", "second"),
    [
        ("mpegts", "libx264", {}),
        ("mpegts", "libx264", {"stamps": STEADY + 40_000}),
        ("mpegts", "libx264", {"options": {"mpegts_start_pid": "999"}}),
        ("vob", "mpeg2video", {}),
        ("ogg", "libvpx", {}),
        ("h264", "libx264", {}),
        ("mp4", "libx264", {}),
        ("mp4", "libx264", {"options": FRAGMENTED}),
        ("matroska", "libx264", {}),
        ("avi", "mpeg4", {}),
        ("asf", "wmv2", {}),
        ("flv", "libx264", {"sound": ("aac", 1)}),
    ],
)
def test_joined_recordings_play_one_after_the_other(container, codec, second):
    parts = [encoded(noise(COUNT), container, codec, **settings) for settings in ({}, second)]
    assert times_of(b"".join(parts)) == pytest.approx(np.arange(2 * COUNT) / 25)


def test_a_cut_recording_after_whole_ones_is_reported():
    video = encoded(noise(COUNT), options=FRAGMENTED)
    frames, status = read(video * 2 + encoded(noise(COUNT))[:2000])
    assert (len(frames), status) == (2 * COUNT, "truncated")


def test_a_stream_may_begin_late_and_a_lost_one_is_reported():
    video = encoded(noise(COUNT), "mpegts")
    with_sound = encoded(noise(COUNT), "mpegts", sound=("aac", 1))
    assert times_of(video * 8 + with_sound) == pytest.approx(np.arange(9 * COUNT) / 25)
    channel = {"mpegts_start_pid": "999", "mpegts_pmt_start_pid": "555", "mpegts_service_id": "7"}
    frames, status = read(video * 8 + encoded(noise(COUNT), "mpegts", options=channel))
    assert (len(frames), status) == (8 * COUNT, "truncated")


def test_a_live_streams_clock_may_restart():
    stamps = [100, 100.1, 0, 0.1, float("nan"), 0.3]
    frames, _ = read(zip(stamps, noise(6), strict=True), rate=10)
    assert [frame.time for frame in frames] == pytest.approx(100 + np.arange(6) / 10)
    for wrong in (noise(1)[0], (True, noise(1)[0]), [(noise(1)[0], 0.5)], io.StringIO("a.mp4")):
        with pytest.raises(UserError):
            read(wrong)


# The rate.

LONG = np.arange(300)
UNEVEN_TIMES = {
    "bunches of five": LONG // 5 * 0.5 + LONG % 5 * 0.002,
    "bunches at the full rate": LONG // 5 / 6 + LONG % 5 * 0.002,
    "a bunch each second": LONG // 25 + LONG % 25 * 0.003,
    "bunches far apart": LONG // 10 * 3 + LONG % 10 * 0.01,
    "pauses": LONG / 30 + LONG // 70 * 60,
    "jitter": LONG / 30 + np.random.default_rng(0).uniform(0, 0.03, 300),
}


def taken(times, rate):
    return np.array([n for _, n in thinned(zip(times, range(len(times)), strict=True), rate)])


@pytest.mark.parametrize("name", UNEVEN_TIMES)
def test_uneven_frames_that_keep_within_the_rate_are_all_taken(name):
    assert list(taken(UNEVEN_TIMES[name], 30)) == list(LONG)


def test_a_file_with_bunched_stamps_keeps_every_frame():
    stamps = UNEVEN_TIMES["bunches of five"][:COUNT]
    video = encoded(noise(COUNT), "matroska", rate=10, stamps=stamps)
    assert times_of(video) == pytest.approx(stamps)


def test_too_many_frames_are_thinned_evenly():
    assert list(taken((LONG / 60).round(3), 30)) == list(LONG[::2])
    assert set(np.diff(taken(LONG / 240, 30))[1:]) == {8}
    assert set(np.diff(taken(LONG / 25, 0.5))[1:]) == {50}
    assert list(taken(LONG * 5.0, 0.1)) == list(LONG[::2])
    assert 0.95 * 288 < len(taken(LONG / 25, 24)) <= 289
    assert len(taken(UNEVEN_TIMES["bunches of five"], 6)) == pytest.approx(180, rel=0.1)
    for pause, rate in [(0.5, 30), (60, 30), (0.5, 5), (60, 1)]:
        times = LONG / 60 + pause * (LONG >= 150)
        chosen = times[taken(times, rate)]
        assert max(((chosen >= t) & (chosen < t + 1)).sum() for t in chosen) <= rate + 1


# Whole files, and those that break off.

FILES = {
    "mp4": ("mp4", "libx264", {"options": FRAGMENTED, "gop_size": 6, "sound": ("aac", 3)}),
    "mkv": ("matroska", "libx264", {"sound": ("aac", 3)}),
    "late mkv": ("matroska", "libx264", {"stamps": STEADY + 5000}),
    "live webm": ("webm", "libvpx", {"options": {"live": "1"}, "seekable": False}),
    "avi": ("avi", "libx264", {"sound": ("mp2", 3)}),
    "piped avi": ("avi", "mjpeg", {"pix_fmt": "yuvj420p", "seekable": False}),
    "wmv": ("asf", "wmv2", {}),
    "wmv with h264": ("asf", "libx264", {"sound": ("mp2", 3)}),
    "flv": ("flv", "libx264", {"sound": ("aac", 3)}),
    "mpg": ("mpeg", "mpeg1video", {}),
    "vob": ("vob", "mpeg2video", {"max_b_frames": 2, "sound": ("mp2", 3)}),
    "ts": ("mpegts", "libx265", {"sound": ("aac", 3)}),
    "wrapping ts": ("mpegts", "libx264", {"stamps": STEADY + 2**33 / 90_000 - 0.5}),
    "m2ts": ("mpegts", "mpeg2video", {"options": {"mpegts_m2ts_mode": "1"}}),
    "ogv": ("ogg", "libvpx", {"options": {"page_duration": "40000"}, "sound": ("libopus", 3)}),
    "mxf": ("mxf", "mpeg2video", {}),
    "ivf": ("ivf", "libvpx", {}),
    "web camera": ("mpjpeg", "mjpeg", {"pix_fmt": "yuvj420p"}),
}


@pytest.mark.parametrize("name", FILES)
def test_a_whole_file_is_whole_and_a_cut_one_is_truncated(name):
    container, codec, settings = FILES[name]
    video = encoded(noise(COUNT, 128, 96), container, codec, **settings)
    assert is_video(video) and times_of(video) == pytest.approx(STEADY)
    for padding in (1000, 70_000):  # as a recorder pads its files
        assert times_of(video + bytes(padding)) == pytest.approx(STEADY)
    for share in (0.41, 0.67):
        frames, status = read(video[: int(len(video) * share)])
        assert frames and status == "truncated"


@pytest.mark.parametrize("name", ["mkv", "live webm", "avi", "wmv", "flv", "mxf", "ogv"])
def test_a_file_with_zeros_for_its_last_frames_is_truncated(name):
    container, codec, settings = FILES[name]
    video = encoded(noise(COUNT, 128, 96), container, codec, **settings)
    for share in (0.41, 0.67):
        frames, status = read(video[: int(len(video) * share)].ljust(len(video), b"\0"))
        assert frames and status == "truncated"


@pytest.mark.parametrize("container", ["mov", "matroska", "avi", "nut"])
def test_a_file_that_ends_in_silence_and_padding_is_whole(container):
    video = encoded(
        noise(COUNT), container, sound=("pcm_s16le", 3), seekable=container != "matroska"
    )
    assert times_of(video + bytes(70_000)) == pytest.approx(STEADY)


@pytest.mark.parametrize("container", ["mp4", "flv", "matroska", "avi"])
def test_a_file_that_is_cut_between_two_frames_is_truncated(container, tmp_path):
    video = encoded(noise(COUNT), container)
    if container == "mp4":  # with the index first
        with (
            av.open(io.BytesIO(video)) as source,
            av.open(str(tmp_path / "a.mp4"), "w", options={"movflags": "faststart"}) as media,
        ):
            stream = media.add_stream_from_template(source.streams.video[0])
            for packet in list(source.demux())[:-1]:
                packet.stream = stream
                media.mux(packet)
        video = (tmp_path / "a.mp4").read_bytes()
    with av.open(io.BytesIO(video)) as media:
        position = list(media.demux())[COUNT - 2].pos
    assert read(video[:position])[1] == "truncated"


@pytest.mark.parametrize(
    ("container", "codec"), [("h264", "libx264"), ("hevc", "libx265"), ("m4v", "mpeg4")]
)
def test_a_bare_stream_has_the_rate_that_it_states(container, codec):
    video = encoded(noise(COUNT), container, codec, rate=10)
    assert is_video(video) and times_of(video) == pytest.approx(np.arange(COUNT) / 10)


def test_a_recording_may_begin_between_key_frames():
    video = encoded(noise(COUNT), "mpegts", codec_options={"sc_threshold": "0"}, gop_size=8)
    assert times_of(video[188 * 30 :]) == pytest.approx(STEADY[:16])
    bare = encoded(noise(COUNT), "h264", codec_options={"sc_threshold": "0"}, gop_size=8)
    bare = bare[bare.index(b"\0\0\0\1", 2000) :]
    assert is_video(bare) and times_of(bare) == pytest.approx(STEADY[:16])


def test_a_recorder_that_stops_after_a_whole_packet_leaves_a_truncated_file():
    video = encoded(noise(COUNT, 128, 96), "mpegts")
    with av.open(io.BytesIO(video)) as media:
        positions = [packet.pos for packet in media.demux()]
    assert {read(video[: position + 188 * 9])[1] for position in positions[10:16]} == {"truncated"}
    with_a_hole = video[: positions[5] + 188 * 9] + video[positions[6] :]
    assert read(with_a_hole)[1] == "truncated"


def test_an_edit_list_shows_only_its_part():
    video = encoded(noise(COUNT), "mp4", stamps=STEADY - 0.2, codec_options={"bf": "0"})
    assert times_of(video) == pytest.approx(STEADY[:-5])
    duration = video.index(b"elst") + 12
    trimmed = video[:duration] + struct.pack(">I", 400) + video[duration + 4 :]
    assert times_of(trimmed) == pytest.approx(STEADY[:10])


def add_cover(media, _=None):
    cover = media.add_stream("mjpeg", 1)
    cover.codec_context.width = cover.codec_context.height = 200
    cover.codec_context.pix_fmt = "yuvj420p"
    cover.disposition = av.stream.Disposition.attached_pic
    media.mux(cover.encode(av.VideoFrame.from_ndarray(noise(1, 200, 200)[0], "rgb24")))


def test_cover_art_and_tags_that_are_not_utf8_do_no_harm():
    def prepare(media, stream):
        media.metadata["title"] = stream.metadata["handler_name"] = "CAFE TITLE"
        add_cover(media)

    video = encoded(noise(COUNT), prepare=prepare)
    assert b"covr" in video and video.count(b"CAFE TITLE") == 2
    assert times_of(video.replace(b"CAFE TITLE", b"CAF\xc9 TITL\xff")) == pytest.approx(STEADY)


@pytest.mark.parametrize("place", ["av.open", "fiqa_lab.core.media.display.Display.pixels"])
def test_a_fault_of_the_program_is_not_blamed_on_the_file(place, monkeypatch):
    video = encoded(noise(3))
    monkeypatch.setattr(place, lambda: None)
    with pytest.raises(TypeError):
        read(video)


def test_a_frame_that_is_too_large_ends_the_video():
    video = encoded(noise(3), "h264") + encoded(np.zeros((1, 3200, 3200, 3), "u1"), "h264")
    frames, status = read(video)
    assert (len(frames), status) == (3, "too_large")


# Pixels.

PATCHES = np.array([[200, 140, 110], [90, 60, 45], [40, 120, 200], [235, 235, 235]])
#: From linear sRGB to other primaries, by their code (ITU-R BT.2087, and SMPTE EG 432-1).
FROM_SRGB = {
    9: [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]],
    12: [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]],
}
RED_AND_BLUE_SHARES = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}


def signal_of(primaries, transfer):
    light = ((PATCHES / 255 + 0.055) / 1.055) ** 2.4 @ np.transpose(
        FROM_SRGB.get(primaries, np.eye(3))
    )
    if transfer == 16:
        y = (light * 203 / 10_000) ** (2610 / 16384)
        return ((3424 / 4096 + 2413 / 128 * y) / (1 + 2392 / 128 * y)) ** (2523 / 32)
    if transfer == 18:
        shown = light * 0.203
        e = shown * (shown @ [0.2627, 0.6780, 0.0593])[:, None] ** (1 / 1.2 - 1)
        upper = 0.17883277 * np.log((12 * e - 0.28466892).clip(1e-9)) + 0.55991073
        return np.where(e <= 1 / 12, np.sqrt(3 * e), upper)
    return 1.055 * light ** (1 / 2.4) - 0.055


def patches_frame(signal, matrix, is_full_range, width):
    kr, kb = RED_AND_BLUE_SHARES[matrix]
    y = signal @ [kr, 1 - kr - kb, kb]
    u, v = (signal[:, 2] - y) / (2 - 2 * kb), (signal[:, 0] - y) / (2 - 2 * kr)
    black, white, span = (0, 1023, 1023) if is_full_range else (64, 876, 896)
    frame = av.VideoFrame(width, 32, "yuv420p10le")
    levels = (black + white * y, 512 + span * u, 512 + span * v)
    for plane, values in zip(frame.planes, levels, strict=True):
        rows = np.zeros((plane.height, plane.line_size // 2), "<u2")
        rows[:, : plane.width] = values.round().repeat(plane.width // 4)
        plane.update(rows.tobytes())
    return frame


@pytest.mark.parametrize(
    ("matrix", "is_stated", "is_full_range", "primaries", "transfer", "width"),
    [
        (1, True, False, 1, 1, 128),
        (1, True, True, 1, 1, 128),
        (6, True, False, 6, 6, 1280),
        (6, False, False, 2, 2, 128),
        (1, False, False, 2, 2, 1280),
        (1, True, False, 12, 1, 128),
        (9, True, False, 9, 14, 128),
        (9, True, False, 9, 16, 128),
        (9, True, True, 12, 16, 128),
        (9, True, False, 9, 18, 128),
        (9, False, False, 9, 18, 128),
    ],
)
@pytest.mark.parametrize("scan", [{}, {"x264-params": "tff=1"}])
def test_colours_come_back(matrix, is_stated, is_full_range, primaries, transfer, width, scan):
    frame = patches_frame(signal_of(primaries, transfer), matrix, is_full_range, width)
    video = encoded(
        [frame],
        "mov",
        codec_options={"crf": "1"} | scan,
        pix_fmt="yuv420p10le",
        colorspace=matrix if is_stated else 2,
        color_range=2 if is_full_range else 1,
        color_primaries=primaries,
        color_trc=transfer,
    )
    (shown,), _ = read(video)
    assert np.abs(shown.pixels[16, width // 8 :: width // 4] - PATCHES).max() <= 3


def swapped_profile():
    """Returns an ICC profile that is sRGB's, with red and blue in each other's places."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")


def mov_of_files(images, image_format, codec):
    """Returns a video whose frames are image files, each with ``swapped_profile``."""
    file = io.BytesIO()
    with av.open(file, "w", "mov") as media:
        stream = media.add_stream(codec, 5)
        stream.codec_context.width, stream.codec_context.height = images[0].size
        stream.codec_context.pix_fmt = "rgb24" if codec == "png" else "yuvj420p"
        for number, image in enumerate(images):
            image.save(
                data := io.BytesIO(), image_format, icc_profile=swapped_profile(), quality=99
            )
            packet = av.Packet(data.getvalue())
            packet.stream = stream
            packet.time_base = Fraction(1, 5)
            packet.pts = packet.dts = number
            packet.duration = 1
            media.mux(packet)
    return file.getvalue()


@pytest.mark.parametrize("image_format", ["PNG", "WEBP", "AVIF", "JPEG"])
def test_every_frame_goes_through_its_profile(image_format):
    first, *rest = (Image.new("RGB", (32, 32), tuple(patch[::-1])) for patch in PATCHES.tolist())
    file = io.BytesIO()
    if image_format == "JPEG":
        file.write(mov_of_files([first, *rest], "JPEG", "mjpeg"))
    else:
        settings = {"icc_profile": swapped_profile(), "duration": 200, "quality": 100}
        first.save(file, image_format, save_all=True, append_images=rest, **settings)
    frames, status = read(file.getvalue())
    assert [frame.time for frame in frames] == [0, 0.2, 0.4, 0.6] and status == "ok"
    assert np.abs([frame.pixels[16, 16] for frame in frames] - PATCHES).max() <= 3


def test_png_frames_with_a_profile_do_not_crash_the_decoder():
    assert len(times_of(mov_of_files(list(map(Image.fromarray, noise(9))), "PNG", "png"))) == 9


def bar_at(x):
    picture = np.full((64, 128, 3), 40, "u1")
    picture[:, x : x + 24] = 220
    return picture


def woven_bars(field_order):
    woven = [bar_at(16 * n) for n in range(6)]
    second_field = slice(1 if field_order == "tff" else 0, None, 2)
    for n, picture in enumerate(woven):
        picture[second_field] = bar_at(16 * n + 8)[second_field]
    return woven


@pytest.mark.parametrize(("field_order", "code"), [("tff", 2), ("bff", 3), ("tff", 4), ("bff", 5)])
@pytest.mark.parametrize(
    ("container", "codec", "pix_fmt"),
    [("mov", "mjpeg", "yuvj422p"), ("matroska", "libx264", "yuv420p")],
)
def test_interlacing_may_be_stated_by_the_container(container, codec, pix_fmt, field_order, code):
    video = encoded(woven_bars(field_order), container, codec, pix_fmt=pix_fmt, field_order=code)
    for n, frame in zip(range(6), read(video)[0], strict=True):
        assert np.abs(frame.pixels - bar_at(16 * n).astype(int)).mean() < 3


def test_a_stream_that_tags_its_frames_outranks_the_container():
    stripes = bar_at(0)
    stripes[::2] = 130
    tagged = encoded([bar_at(0)] * 3, "h264", codec_options={"x264-params": "tff=1"})
    plain = encoded([stripes, 255 - stripes] * 2, "h264")
    joined = restamped(tagged + plain, "matroska", STEADY[:7])
    with av.open(io.BytesIO(joined)) as media:
        assert media.streams.video[0].codec_context.field_order > 1
    for frame, alone in zip(read(joined)[0][3:], read(plain)[0], strict=True):
        assert np.array_equal(frame.pixels, alone.pixels)


@pytest.mark.parametrize("field_order", ["tff", "bff"])
def test_an_interlaced_frame_shows_its_first_moment(field_order):
    woven = woven_bars(field_order)
    graph = av.filter.Graph()
    source = graph.add_buffer(width=128, height=64, format="rgb24", time_base=Fraction(1, 25))
    graph.link_nodes(source, graph.add("setfield", field_order), graph.add("buffersink"))
    for picture in woven:
        graph.vpush(av.VideoFrame.from_ndarray(picture, "rgb24"))
    tagged = [graph.vpull() for _ in woven]
    for frame in tagged:
        frame.color_range = 0  # or the encoder would keep RGB's full range, and not say so
    interlaced = encoded(tagged, "mpegts", codec_options={"x264-params": f"{field_order}=1"})
    frames, status = read(interlaced + encoded([bar_at(0)] * 2, "mpegts") + interlaced)
    expected = [bar_at(16 * n) for n in (*range(6), 0, 0, *range(6))]
    assert [frame.time for frame in frames] == pytest.approx(STEADY[:14]) and status == "ok"
    for frame, picture in zip(frames, expected, strict=True):
        assert np.abs(frame.pixels - picture.astype(int)).mean() < 3  # woven, it would be 11


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_wide_pixels_are_stretched_before_the_picture_is_turned_and_mirrored(degrees):
    stored = bar_at(8)
    stored[:20] = 130

    def prepare(_, stream):
        stream.set_display_rotation(degrees, hflip=True)

    (frame,), _ = read(encoded([stored], prepare=prepare, sample_aspect_ratio=Fraction(2)))
    expected = np.rot90(stored.repeat(2, axis=1), degrees // 90)[:, ::-1]
    assert np.abs(frame.pixels - expected.astype(int)).mean() < 3


def test_the_size_and_the_pixels_shape_may_change():
    wide = encoded(noise(5), "mpegts", sample_aspect_ratio=Fraction(2))
    frames, _ = read(encoded(noise(5), "mpegts") + wide + encoded(noise(5, 32, 24), "mpegts"))
    assert [frame.pixels.shape[1] for frame in frames] == [64] * 5 + [128] * 5 + [32] * 5


# Content.


def saved(image_format, count, **settings):
    first, *rest = map(Image.fromarray, noise(count))
    file = io.BytesIO()
    first.save(file, image_format, save_all=count > 1, append_images=rest, **settings)
    return file.getvalue()


def song(container, codec):
    file = io.BytesIO()
    with av.open(file, "w", container) as media:
        audio = media.add_stream(codec, 48000)
        if container == "mp4":
            add_cover(media)
        write_silence(media, audio, 0.5)
    return file.getvalue()


def test_files_are_known_by_their_content(tmp_path):
    mp4 = encoded(noise(3))
    Image.new("L", (64, 48)).save(depth_map := io.BytesIO(), "JPEG")
    videos = {
        "upload": mp4,
        "video.jpg": mp4,
        "video.txt": mp4,
        "a.MOD": encoded(noise(3), "vob", "mpeg2video"),
        "a.dat": encoded(noise(3), "h264"),
        "bare.mp4": encoded(noise(3), "hevc", "libx265"),
        "motion jpeg": encoded(noise(3), "mjpeg", "mjpeg", pix_fmt="yuvj420p"),
        "gif.png": saved("GIF", 3),
        "webp": saved("WEBP", 3),
        "apng.mp4": saved("PNG", 4, default_image=True),
        "avif.jpg": saved("AVIF", 3),
    }
    stills = {
        "photo.mp4": saved("JPEG", 1),
        "motion photo": saved("JPEG", 1) + mp4,
        "motion.heic": saved("HEIF", 1) + mp4,
        "two JPEGs": saved("JPEG", 1) * 2,
        "depth maps": saved("JPEG", 1) + depth_map.getvalue() * 3,
        "mpo": saved("MPO", 3),
        "pages": saved("TIFF", 3),
        **{f"still {name}": saved(name, 1) for name in ("GIF", "WEBP", "PNG", "AVIF", "HEIF")},
    }
    others = {
        "notes.nfo": b"Some words.\n" * 500,
        "program.ts": b"export const a = 1;\n",
        "go.mod": b"module a\n",
        "list.m3u8": b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nupload\n#EXT-X-ENDLIST\n",
        "list.ffconcat": b"ffconcat version 1.0\nfile upload\n#\0",
        "song.m4a": song("mp4", "aac"),
        "voice.webm": song("webm", "libopus"),
        "sound.wav": song("wav", "pcm_s16le"),
        "random.bin": noise(9).tobytes(),
        "zeros": bytes(9000),
    }
    for name, data in (videos | stills | others).items():
        (tmp_path / name).write_bytes(data)
        assert is_video(tmp_path / name) == is_video(data) == (name in videos), name
        frames, status = read(tmp_path / name)
        expected = (3, "ok") if name in videos else (1, "ok")
        assert (len(frames), status) == ((0, "unreadable") if name in others else expected), name
    listing = list_folder(tmp_path, videos=True)
    assert listing.images == sorted(videos | stills)
    assert sorted(listing.skipped["not images"]) == sorted(others)
    assert "a.MOD" in list_folder(tmp_path).skipped["videos, which only score takes"]


@pytest.mark.parametrize("image_format", ["GIF", "PNG"])
def test_an_animation_that_is_cut_is_truncated(image_format):
    frames, status = read(saved(image_format, 6)[:-6000])
    assert 2 < len(frames) < 6 and status == "truncated"


def test_an_open_file_or_a_pipe_is_read_from_where_it_stands(tmp_path):
    video = encoded(noise(3))
    after_a_header = io.BytesIO(b"header" + video)
    after_a_header.seek(6)
    for file in (io.BytesIO(video), after_a_header):
        assert len(times_of(file)) == 3 and not file.closed
    os.mkfifo(pipe := tmp_path / "pipe")
    assert not is_video(pipe)  # which does not wait for a writer
    threading.Thread(target=Path.write_bytes, args=(pipe, video), daemon=True).start()
    assert len(times_of(pipe)) == 3
