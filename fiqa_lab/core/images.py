"""The one image loader, and the search for images in a folder."""

import io
import json
import os
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from fiqa_lab import RECORD
from fiqa_lab.errors import UserError

MAX_PIXELS = 120_000_000
BATCH_PIXELS = 40_000_000  # closes a batch early, so that large photographs fit in memory
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".jp2", ".avif", ".heic", ".heif"),
}

pillow_heif.register_heif_opener()


class BadImage(Exception):
    """Its argument is the image's status."""


def decode(data: bytes) -> np.ndarray:
    """An encoded image as upright RGB bytes, [H, W, 3]."""
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        return to_rgb(image)
    except Image.DecompressionBombError as error:
        raise BadImage("too_large") from error
    except Exception as error:  # each decoder has its own ways to fail
        raise BadImage("unreadable") from error


def to_rgb(image: Image.Image) -> np.ndarray:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":  # convert() would clip these to white
        values = np.asarray(image, dtype=np.float32)
        # Only 16-bit modes say where white is; otherwise it is the first usual level that fits.
        white = next((level for level in (1, 255) if values.max() <= level), 65535)
        white = 65535 if image.mode.startswith("I;16") else white
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def encode(pixels: np.ndarray) -> bytes:
    """Lossless bytes for an image that exists only in memory."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PPM")
    return file.getvalue()


def file_path(root: Path, name: str) -> Path:
    real = re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: os.fsdecode(bytes.fromhex(byte[1])), name)
    return root / real


def read_file(root: Path, name: str) -> bytes:
    return file_path(root, name).read_bytes()


def _our_results(folder: Path) -> set[Path]:
    """The figures of a study or a model in this folder, and MLflow's copies, are no photographs."""
    ours = {folder / "mlruns"} if (folder / "mlflow.db").exists() else set()
    with suppress(OSError, ValueError, KeyError):
        record = json.loads((folder / RECORD).read_bytes())
        if record["kind"] != "downloads":
            ours |= {folder / name for name in record["files"]}
    return ours


def find_images(root: Path) -> list[str]:
    """The images below ``root``, as sorted relative paths. Hidden files and folders are not.

    A byte that is not UTF-8 becomes its escape, which ``read_file`` undoes: tables need real text.
    """

    skipped: set[Path] = set()

    def walk(folder: Path, prefix: str, above: frozenset[Path]) -> list[str]:
        real = folder.resolve()
        if real in above:  # a link loop
            return []
        found = []
        skipped.update(_our_results(folder))
        for entry in os.scandir(folder):
            hidden = entry.name.startswith(".") or entry.name == "__MACOSX"
            if hidden or (skipped and Path(entry) in skipped):
                continue
            name = os.fsencode(entry.name).decode(errors="backslashreplace")
            if os.path.isdir(entry):
                found += walk(Path(entry), f"{prefix}{name}/", above | {real})
            elif os.path.splitext(entry.name)[1].lower() in SUFFIXES:
                found.append(prefix + name)
        return found

    if not root.is_dir():
        raise UserError(f"There is no folder {root}.")
    if not (images := sorted(walk(root, "", frozenset()))):
        raise UserError(f"There are no images in {root} ({' '.join(sorted(SUFFIXES))}).")
    return images
