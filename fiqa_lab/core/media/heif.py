"""Reads HEIF files, such as an iPhone's HEIC photographs, if the package pillow-heif is installed.

Its wheels are under the GPL, so the light install has it only with the extra ``heif``.
"""

import io
from importlib.util import find_spec

import numpy as np

from fiqa_lab.process.installation import missing_extra_message

HAS_DECODER = find_spec("pillow_heif") is not None
#: A HEIF photograph names one of these *brands* in its first bytes.
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"mif1", b"mif2")
#: An AVIF file may name those too, but Pillow reads it by itself.
AVIF_BRANDS = (b"avif", b"avis")
MAX_BRANDS_END = 256  # the list of brands is read only up to this byte

if HAS_DECODER:
    import pillow_heif

    pillow_heif.register_heif_opener()


def missing_decoder_message(data: bytes) -> str | None:
    """Returns what to install if a file's contents are a HEIF photograph that cannot be read."""
    if HAS_DECODER or data[4:8] != b"ftyp":
        return None
    brands = data[8 : min(int.from_bytes(data[:4]), MAX_BRANDS_END)]
    is_heif = any(brand in brands for brand in HEIF_BRANDS)
    is_avif = any(brand in brands for brand in AVIF_BRANDS)
    return missing_extra_message("A HEIC photograph", "heif") if is_heif and not is_avif else None


def decoded_in_16_bits(data: bytes, number: int) -> np.ndarray:
    """Returns one picture of a file with over 8 bits a value, as RGB of ``uint16``."""
    pictures = pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False)
    return np.asarray(pictures[number])[..., :3].astype(np.uint16)
