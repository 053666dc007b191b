"""Photographs come out as a viewer shows them: in sRGB, upright, and over white.

The references are LittleCMS, the standards' published matrices, and the picture that was encoded.
"""

import io
import struct
import zlib
from itertools import product

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps
from PIL.PngImagePlugin import PngInfo

from fiqa_lab.core.aligner import TEMPLATE, Aligner
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.media.images import BadImage, decode_image, open_photo, to_rgb

# The primaries in XYZ under D50, as columns, from the published profiles.
SRGB = [[0.43607, 0.38515, 0.14307], [0.22249, 0.71687, 0.06061], [0.01392, 0.09708, 0.71410]]
P3 = [[0.51512, 0.29198, 0.15710], [0.24120, 0.69225, 0.06657], [-0.00105, 0.04189, 0.78407]]
ADOBE = [[0.60974, 0.20528, 0.14919], [0.31111, 0.62567, 0.06322], [0.01947, 0.06087, 0.74457]]
PROPHOTO = [[0.79767, 0.13519, 0.03134], [0.28804, 0.71188, 0.00009], [0, 0, 0.82491]]
# From linear sRGB to BT.2020's primaries, as in ITU-R BT.2087.
TO_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
LITTLECMS_SRGB = ImageCms.createProfile("sRGB")
LOSSLESS = {
    "PNG": {},
    "TIFF": {},
    "WEBP": {"lossless": True},
    "JPEG": {"quality": 100, "subsampling": 0},
    "AVIF": {"quality": 100, "subsampling": "4:4:4", "speed": 10, "max_threads": 1},
    "HEIF": {"quality": -1, "chroma": 444},
}

# Smooth colours that are nowhere symmetric, from the deep shadows up.
_y, _x = np.mgrid[0:1:64j, 0:1:96j]
PICTURE = (np.dstack([5 + 240 * _x, 5 + 150 * _x + 60 * _y, 5 + 100 * _x + 90 * _y])).astype("u1")


def linear(pixels):
    v = pixels / 255
    return np.where(v <= 0.04045, v / 12.92, ((v + 0.055) / 1.055) ** 2.4)


def fixed(values):
    return (np.array(values) * 65536).round().astype(">i4").tobytes()


def gamma(power):
    return b"curv" + struct.pack(">IIHH", 0, 1, round(power * 256), 0)


def parametric(kind, *parameters):
    return b"para" + struct.pack(">IHH", 0, kind, 0) + fixed(parameters)


def sampled(light):
    return b"curv" + struct.pack(">II", 0, len(light)) + (light * 65535).round().astype(">u2").data


SRGB_CURVE = parametric(3, 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)


def profile(tags, spaces=b"mntrRGB XYZ "):
    white = fixed([0.9642, 1, 0.8249])
    tags = {b"wtpt": b"XYZ \0\0\0\0" + white, **tags}
    table = data = b""
    start = 132 + 12 * len(tags)
    for name, content in tags.items():
        table += name + struct.pack(">II", start + len(data), len(content))
        data += content
    head = struct.pack(">III", start + len(data), 0, 0x02100000) + spaces + bytes(12) + b"acsp"
    return (head + bytes(28) + white).ljust(128, b"\0") + len(tags).to_bytes(4) + table + data


def rgb_profile(matrix, *curves, **more):
    tags = {name.encode(): content for name, content in more.items()}
    for letter, column, curve in zip(b"rgb", np.transpose(matrix), curves * 3, strict=False):
        tags[b"%cXYZ" % letter] = b"XYZ \0\0\0\0" + fixed(column)
        tags[b"%cTRC" % letter] = curve
    return profile(tags)


def cmyk_profile():
    """A press whose inks tint the paper, as a table of Lab colours with two steps of each ink."""
    table = []
    for c, m, y, k in product((0, 1), repeat=4):
        lab = np.array([100 - 30 * c - 35 * m - 8 * y, 60 * m - 35 * c, 70 * y - 45 * c]) * (1 - k)
        table += [lab[0] * 2.55, lab[1] + 128, lab[2] + 128]
    ramp = bytes(range(256))
    head = b"mft1\0\0\0\0\4\3\2\0" + fixed(np.eye(3))
    lut = head + ramp * 4 + np.round(table).astype("u1").tobytes() + ramp * 3
    return profile({b"A2B0": lut}, b"prtrCMYKLab ")


DISPLAY_P3 = rgb_profile(P3, SRGB_CURVE)
LINEAR = rgb_profile(SRGB, gamma(1))
PROFILES = {
    "display_p3": DISPLAY_P3,
    "adobe_rgb": rgb_profile(ADOBE, gamma(2.2)),
    "prophoto": rgb_profile(PROPHOTO, parametric(0, 1.8)),
    "linear": rgb_profile(SRGB, b"curv" + bytes(8)),
    "a_curve_each": rgb_profile(P3, gamma(1.8), sampled(np.linspace(0, 1, 256) ** 2), SRGB_CURVE),
    "rare_curves": rgb_profile(
        P3,
        parametric(1, 2, 1.1, -0.1),
        parametric(2, 2, 1.1, -0.1, 0),
        parametric(4, 2.4, 0.9, 0.08, 0.1, 0.05, 0.047, 0),
    ),
}


def saved(pixels, kind, **options):
    file = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file, kind, **LOSSLESS.get(kind, {}) | options)
    return file.getvalue()


def stored_in(icc, pixels=PICTURE):
    return ImageCms.profileToProfile(Image.fromarray(pixels), LITTLECMS_SRGB, io.BytesIO(icc))


def by_littlecms(image, icc):
    flags = ImageCms.Flags.NOOPTIMIZE
    shown = ImageCms.profileToProfile(image, io.BytesIO(icc), LITTLECMS_SRGB, 0, "RGB", flags=flags)
    return np.array(shown)


def difference(pixels, expected=PICTURE):
    assert pixels.dtype == np.uint8 and pixels.shape == expected.shape
    return np.abs(pixels.astype(int) - expected)


def with_chunk(png, name, content, damage=0):
    checksum = zlib.crc32(name + content) ^ damage
    return png[:33] + len(content).to_bytes(4) + name + content + checksum.to_bytes(4) + png[33:]


def jp2_with_profile(jp2, icc):
    header, colours = jp2.index(b"jp2h") - 4, jp2.index(b"colr") - 4
    old_size = int.from_bytes(jp2[colours : colours + 4])
    box = (11 + len(icc)).to_bytes(4) + b"colr\2\0\0" + icc
    size = int.from_bytes(jp2[header : header + 4]) + len(box) - old_size
    before = jp2[:header] + size.to_bytes(4) + jp2[header + 4 : colours]
    return before + box + jp2[colours + old_size :]


def by_opencv(values, suffix, *options):
    return cv2.imencode(suffix, values[..., ::-1], options)[1].tobytes()


def deep_file(kind, signal, icc=None, codes=None):
    """A file of 12 or 16 bits with values from 0 to 1, and with a profile or two CICP codes."""
    values = (signal * 65535).round().astype("u2")
    file = io.BytesIO()
    if kind == "PNG":
        chunk = (
            (b"iCCP", b"x\0\0" + zlib.compress(icc)) if icc else (b"cICP", bytes([*codes, 0, 1]))
        )
        return with_chunk(by_opencv(values, ".png"), *chunk)
    if kind == "JPEG2000":
        lossless = (cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000)
        return jp2_with_profile(by_opencv(values, ".jp2", *lossless), icc)
    if kind == "AVIF":
        options = (cv2.IMWRITE_AVIF_DEPTH, 12, cv2.IMWRITE_AVIF_QUALITY, 100)
        return with_codes(by_opencv(values >> 4, ".avif", *options), codes)
    if kind == "TIFF":
        tifffile.imwrite(file, values, iccprofile=icc)
        return file.getvalue()
    picture = pillow_heif.from_bytes("RGB;16", values.shape[1::-1], values.tobytes())
    tags = {"color_primaries": codes[0], "transfer_characteristics": codes[1]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pillow_heif.options, "SAVE_HDR_TO_12_BIT", True)
        picture.save(file, **LOSSLESS["HEIF"], **tags, matrix_coefficients=0, full_range_flag=1)
    return file.getvalue()


def with_codes(avif, codes):
    start = avif.index(b"colrnclx") + 8
    return avif[:start] + struct.pack(">HH", *codes) + avif[start + 4 :]


@pytest.mark.parametrize("name", PROFILES)
def test_every_colour_is_converted_as_littlecms_does(name):
    colours = np.random.default_rng(0).integers(0, 256, (300, 300, 3), "u1")  # two strips
    expected = by_littlecms(Image.fromarray(colours), PROFILES[name])
    pixels = decode_image(saved(colours, "TIFF", icc_profile=PROFILES[name]))
    assert difference(pixels, expected).max() <= 1


@pytest.mark.parametrize("kind", [*LOSSLESS, "JPEG2000"])
def test_a_profile_counts_in_every_format_and_in_pil_images(kind, tmp_path):
    icc = PROFILES["prophoto"]
    stored = stored_in(icc)
    data = saved(stored, kind, icc_profile=icc)
    if kind == "JPEG2000":
        data = jp2_with_profile(data, icc)
    pixels = decode_image(data)
    assert difference(pixels).mean() < 1.5 < 10 < difference(np.array(stored)).mean()
    (tmp_path / "file").write_bytes(data)
    unread, loaded = Image.open(io.BytesIO(data)), Image.open(tmp_path / "file")
    loaded.load()
    for image in (unread, unread, loaded):
        assert np.array_equal(to_rgb(image), pixels)


def test_every_reduced_copy_of_a_large_jpeg_is_converted():
    large = cv2.resize(np.array(stored_in(DISPLAY_P3)), (2560, 400))
    photo = open_photo(saved(large, "JPEG", icc_profile=DISPLAY_P3))
    for pixels in (photo.overview(), photo.pixels_for_scale(0.5), photo.pixels):
        assert difference(pixels, cv2.resize(PICTURE, pixels.shape[1::-1])).mean() < 1


def test_converting_only_a_faces_region_gives_the_same_crop():
    rng = np.random.default_rng(0)
    data = saved(rng.integers(99, 256, (701, 2563, 3), "u1"), "JPEG", icc_profile=DISPLAY_P3)
    in_parts, whole = open_photo(data), open_photo(data)
    for scale in (0.5, 1):
        whole.pixels_for_scale(scale)
    for _ in range(30):  # faces of any size and angle, some partly or wholly outside the picture
        turn = rng.uniform(0.3, 6) * np.exp(2j * np.pi * rng.random())
        points = TEMPLATE * turn + rng.uniform(-300, 2800) + 1j * rng.uniform(-300, 900)
        landmarks = np.c_[points.real, points.imag]
        face = Face(np.r_[landmarks.min(0), landmarks.max(0), 1, landmarks.ravel()])
        for aligner in (Aligner("aligned", None), Aligner("cropped", None, box=2)):
            crops = [aligner.crop(photo, face, 112) for photo in (in_parts, whole)]
            assert np.array_equal(*crops)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "JPEG2000", "AVIF", "HEIF"])
def test_linear_light_of_many_bits_has_no_bands(kind):
    tags = {"codes": (1, 8)} if kind in ("AVIF", "HEIF") else {"icc": LINEAR}
    data = deep_file(kind, linear(PICTURE), **tags)
    assert difference(decode_image(data)).max() <= 1  # 8 bits would be off by up to 12
    assert difference(to_rgb(Image.open(io.BytesIO(data)))).max() <= 1


def pq(pixels):
    """The signal of BT.2100's PQ, with white at 203 cd/m²."""
    y = (linear(pixels) @ TO_2020.T * 203 / 10000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * y) / (1 + 18.6875 * y)) ** 78.84375


def hlg(pixels):
    """The signal of BT.2100's HLG, likewise."""
    shown = linear(pixels) @ TO_2020.T * 0.203
    e = shown * (shown @ [0.2627, 0.6780, 0.0593])[..., None] ** (1 / 1.2 - 1)
    upper = 0.17883277 * np.log((12 * e - 0.28466892).clip(1e-9)) + 0.55991073
    return np.where(e <= 1 / 12, np.sqrt(3 * e), upper)


@pytest.mark.parametrize("kind", ["PNG", "AVIF", "HEIF", "TIFF"])
@pytest.mark.parametrize(("signal", "transfer"), [(pq, 16), (hlg, 18)])
def test_an_hdr_still_looks_like_the_ordinary_one(kind, signal, transfer):
    tags = {"codes": (9, transfer)}
    if kind == "TIFF":
        codes = b"cicp" + bytes([0, 0, 0, 0, 9, transfer, 0, 1])
        tags = {"icc": rgb_profile(SRGB, SRGB_CURVE, cicp=codes)}
    assert difference(decode_image(deep_file(kind, signal(PICTURE), **tags))).max() <= 1


def test_a_callers_edits_to_a_16_bit_image_are_kept():
    image = Image.open(io.BytesIO(deep_file("PNG", linear(PICTURE), LINEAR)))
    to_rgb(image)
    image.paste("white", (0, 0, 3, 3))
    assert (to_rgb(image)[:3, :3] == 255).all()
    image.thumbnail((48, 32))
    assert to_rgb(image).shape == (32, 48, 3)


def test_grey_profiles():
    icc = profile({b"kTRC": gamma(1)}, b"mntrGRAYXYZ ")
    greys = PICTURE[..., :1].repeat(3, 2)
    deep = (linear(greys[..., 0]) * 65535).round().astype("u2")
    assert np.array_equal(decode_image(saved(deep, "PNG", icc_profile=icc)), greys)
    grey = Image.fromarray(greys[..., 0])
    for kind in ("PNG", "WEBP"):
        pixels = decode_image(saved(grey, kind, icc_profile=icc))
        assert difference(pixels, by_littlecms(grey, icc)).max() <= 1
    assert np.array_equal(decode_image(saved(PICTURE, "WEBP", icc_profile=icc)), PICTURE)


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_cmyk_goes_through_its_profile(kind):
    inks = Image.fromarray(PICTURE).convert("CMYK")
    expected = by_littlecms(inks, cmyk_profile())
    pixels = decode_image(saved(inks, kind, icc_profile=cmyk_profile()))
    assert difference(pixels, expected).mean() < 1 < 10 < difference(expected).mean()
    assert difference(decode_image(saved(inks, kind, icc_profile=DISPLAY_P3))).mean() < 1


def test_png_chunks_count_in_their_order_of_rank():
    def png(pixels, icc=None, **chunks):
        info = PngInfo()
        for name, content in chunks.items():
            info.add(name.encode(), content)
        return decode_image(saved(np.array(pixels), "PNG", pnginfo=info, icc_profile=icc))

    p3 = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
    linear_gamma, usual_gamma = (100_000).to_bytes(4), (45455).to_bytes(4)
    in_p3, in_light = stored_in(DISPLAY_P3), stored_in(LINEAR)
    assert difference(png(in_light, gAMA=linear_gamma), by_littlecms(in_light, LINEAR)).max() <= 1
    assert difference(png(in_p3, cHRM=p3, gAMA=usual_gamma)).max() <= 2
    assert difference(png(in_p3, DISPLAY_P3, gAMA=linear_gamma)).max() <= 2
    assert difference(png(in_p3, LINEAR, cICP=bytes([12, 13, 0, 1]))).max() <= 2
    narrow = (16 + PICTURE * (219 / 255)).round().astype("u1")
    assert difference(png(narrow, cICP=bytes([1, 13, 0, 0]))).max() <= 1
    for ignored in (
        {"gAMA": usual_gamma},
        {"gAMA": bytes(4)},
        {"cHRM": bytes(32)},
        {"cICP": b"\1"},
        {"sRGB": b"\0", "gAMA": linear_gamma},
    ):
        assert np.array_equal(png(PICTURE, **ignored), PICTURE)


def test_display_p3_by_its_codes_in_heic_and_avif():
    stored = np.array(stored_in(DISPLAY_P3))
    heic = saved(stored, "HEIF", color_primaries=12, transfer_characteristics=13)
    for data in (heic, with_codes(saved(stored, "AVIF"), (12, 13))):
        assert difference(decode_image(data)).mean() < 1 < 2 < difference(stored).mean()


def test_a_camera_marks_adobe_rgb_in_exif_alone():
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    stored = np.array(stored_in(PROFILES["adobe_rgb"]))
    pixels = decode_image(saved(stored, "JPEG", exif=exif))
    assert difference(pixels).mean() < 1 < 2 < difference(stored).mean()


@pytest.mark.parametrize(
    "icc",
    [
        ImageCms.ImageCmsProfile(LITTLECMS_SRGB).tobytes(),
        rgb_profile(SRGB, sampled(linear(np.linspace(0, 255, 1024)))),
        b"not a profile",
        DISPLAY_P3[:200],
        DISPLAY_P3[:-20],
        DISPLAY_P3.replace(b"acsp", b"oops"),
        DISPLAY_P3.replace(b"gTRC", b"oops"),
        rgb_profile(np.zeros((3, 3)), SRGB_CURVE),
        rgb_profile(P3, gamma(0)),
        rgb_profile(P3, parametric(9, 1)),
        cmyk_profile(),
    ],
    ids=len,  # LittleCMS writes the time into a profile, so its bytes differ between workers.
)
def test_srgb_and_broken_profiles_change_no_pixel(icc):
    assert np.array_equal(decode_image(saved(PICTURE, "PNG", icc_profile=icc)), PICTURE)


def test_damaged_chunks_and_tags_do_not_make_a_file_unreadable():
    png = saved(PICTURE, "PNG")
    for data in (
        with_chunk(png, b"iCCP", b"x\0\0" + zlib.compress(LINEAR), damage=1),
        with_chunk(png, b"iCCP", b"x\0\7nonsense"),
        with_chunk(png, b"gAMA", b"\1"),
        with_chunk(png, b"eXIf", b"nonsense"),
    ):
        assert np.array_equal(decode_image(data), PICTURE)


def test_transparency_is_laid_over_white_after_the_conversion():
    image = stored_in(PROFILES["prophoto"])
    expected = by_littlecms(image, PROFILES["prophoto"]) / 2 + 127
    image.putalpha(128)
    pixels = decode_image(saved(image, "PNG"))
    assert difference(pixels, expected).max() <= 1.5
    deep = np.array([[0, 256, 1000, 25700]], "u2")
    pixels = decode_image(saved(deep, "PNG", transparency=1000))
    assert pixels[0, :, 0].tolist() == [0, 1, 255, 100]


@pytest.mark.parametrize("kind", [*LOSSLESS, "16-bit TIFF"])
def test_every_orientation_in_every_format(kind):
    for orientation in range(1, 9):
        image = Image.fromarray(PICTURE)
        image.getexif()[ExifTags.Base.Orientation] = orientation
        if kind in LOSSLESS:
            data = saved(image, kind, exif=image.getexif().tobytes())
        else:
            file = io.BytesIO()
            light = (linear(PICTURE) * 65535).round().astype("u2")
            tag = (ExifTags.Base.Orientation, "H", 1, orientation)
            tifffile.imwrite(file, light, iccprofile=LINEAR, extratags=[tag])
            data = file.getvalue()
        assert difference(decode_image(data), np.array(ImageOps.exif_transpose(image))).max() <= 4


@pytest.mark.parametrize("icc", [None, DISPLAY_P3], ids=["sRGB", "P3"])
@pytest.mark.parametrize("layout", [{}, {"byteorder": ">"}, {"tile": (64, 64)}, {"compression": 8}])
def test_a_16_bit_tiff_may_store_each_colour_apart(layout, icc, capfd):
    values = np.asarray(stored_in(icc) if icc else PICTURE).astype("u2") * 257
    settings = {"photometric": "rgb", "planarconfig": "separate", "iccprofile": icc}
    tifffile.imwrite(file := io.BytesIO(), np.moveaxis(values, 2, 0), **settings, **layout)
    assert difference(decode_image(file.getvalue())).mean() < 1
    assert not capfd.readouterr().err


def test_16_bit_cmyk_is_read_quietly_or_refused(capfd):
    inks = Image.fromarray(PICTURE).convert("CMYK")
    values = np.asarray(inks).astype("u2") * 257
    settings = {"photometric": "separated", "iccprofile": cmyk_profile()}
    tifffile.imwrite(file := io.BytesIO(), values, **settings)
    assert difference(decode_image(file.getvalue()), by_littlecms(inks, cmyk_profile())).mean() < 1
    planes = np.moveaxis(values, 2, 0)
    tifffile.imwrite(file := io.BytesIO(), planes, planarconfig="separate", **settings)
    with pytest.raises(BadImage, match="unreadable"):
        decode_image(file.getvalue())
    assert not capfd.readouterr().err


def test_a_16_bit_tiff_may_store_white_as_zero():
    file = io.BytesIO()
    tifffile.imwrite(file, np.array([[0, 65535]], "u2"), photometric="miniswhite")
    assert decode_image(file.getvalue())[0, :, 0].tolist() == [255, 0]
