"""Reads tables of labels, whether a user wrote them or a data set's publisher.

Such a table has a row for each image or for each person. Whatever its layout, it comes out with
the column ``image`` or ``identity``. These are the published layouts::

    FairFace   file,age,gender,race,service_test
               val/1.jpg,3-9,Male,East Asian,False

    VGGFace2   Class_ID, Name, Sample_Num, Flag, Gender
               n000001, "Ann_Lee,_Jr.", 424, 0, f

    CelebA     202599                          list_attr_celeba.txt counts its rows,
               5_o_Clock_Shadow Bald Male      and has no name for its first column
               000001.jpg -1 -1  1

               000001.jpg 2880                 identity_CelebA.txt and list_eval_partition.txt
                                               have no header
"""

import re
from functools import partial
from pathlib import Path

import pandas as pd

from fiqa_lab.data.tables import (
    FLAG_PADDING,
    MISSING_VALUES,
    SEPARATORS,
    SPACES,
    Header,
    TextTable,
    read_table,
    split_cells,
)

#: The names that tools give the column of image paths, the likeliest first.
IMAGE_COLUMNS = (
    *("image", "filename", "img", "path", "file", "image_path", "img_path", "image_name"),
    *("file_name", "image_id"),
)
#: Stands for the name of a first column that has none.
UNNAMED_IMAGE_COLUMN = "(unnamed)"
IMAGE_FILE = r"(?i).+\.(jpe?g|png|webp|tiff?|bmp|heic|avif|gif|ppm|jp2)"
#: A table of two columns may have no header. Its second is then known by a word in the file's name.
COLUMNS_BY_FILE_NAME = {"identit": "identity", "partition": "partition"}
CELEBA_SPLITS = {"0": "train", "1": "val", "2": "test"}
CELEBA_ANSWERS = {"1": "yes", "-1": "no"}
CELEBA_ATTRIBUTES = (
    *("5_o_clock_shadow", "arched_eyebrows", "attractive", "bags_under_eyes", "bald", "bangs"),
    *("big_lips", "big_nose", "black_hair", "blond_hair", "blurry", "brown_hair", "bushy_eyebrows"),
    *("chubby", "double_chin", "eyeglasses", "goatee", "gray_hair", "heavy_makeup"),
    *("high_cheekbones", "male", "mouth_slightly_open", "mustache", "narrow_eyes", "no_beard"),
    *("oval_face", "pale_skin", "pointy_nose", "receding_hairline", "rosy_cheeks", "sideburns"),
    *("smiling", "straight_hair", "wavy_hair", "wearing_earrings", "wearing_hat"),
    *("wearing_lipstick", "wearing_necklace", "wearing_necktie", "young"),
)
VGGFACE2_SPLITS = {"1": "train", "0": "test"}
VGGFACE2_GENDERS = {"f": "female", "m": "male"}


def read_labels(path: Path, by_person: bool = True) -> TextTable:
    """Returns a table of labels, with the column ``image`` if its rows are about images.

    Otherwise it has the column ``identity``. A publisher's codes, such as CelebA's -1 and 1, are
    replaced by words. A table that has ``image`` itself is the user's own, and is left as it is.

    Args:
        path: The file.
        by_person: Whether its rows may be about people.

    Raises:
        NoHeader: If it has no column of images, nor of people where those are allowed.
        UserError: If it is malformed.
    """
    keys = ["image", "identity"] if by_person else ["image"]
    other_keys = [*IMAGE_COLUMNS, "class_id"] if by_person else IMAGE_COLUMNS
    with_underscores = {key.replace("_", " "): key for key in other_keys}
    table = read_table(
        path,
        *([key] for key in keys),
        other_keys=[*other_keys, *with_underscores],
        implied_header=partial(_implied_header, path),
    )
    cells = table.cells
    # In a table with one row for each person, a column such as ``file`` is only another label.
    is_by_person = by_person and "identity" in cells and cells["identity"].is_unique
    if "image" in cells or (is_by_person and UNNAMED_IMAGE_COLUMN not in cells):
        return table
    cells = cells.rename(
        columns={old: new for old, new in with_underscores.items() if new not in cells}
    )
    image_column = next(
        (name for name in (UNNAMED_IMAGE_COLUMN, *IMAGE_COLUMNS) if name in cells), None
    )
    if image_column:
        cells = cells[cells[image_column].str.lower() != image_column]  # where files were joined
        table.cells = _celeba_in_words(cells.rename(columns={image_column: "image"}))
    elif "identity" not in cells:
        table.cells = _vggface2_in_words(cells.rename(columns={"class_id": "identity"}))
    return table


def _implied_header(path: Path, lines: list[str]) -> Header | None:
    """Returns the header of a table whose rows start with an image, in a column without a name."""
    for index, line in enumerate(lines):
        for separator in (*SEPARATORS, SPACES):
            row = split_cells(line, separator)
            if len(_filled(row)) > 1 and re.fullmatch(IMAGE_FILE, row[0]):
                return _header_above(path, lines[:index], separator, len(_filled(row)))
    return None


def _header_above(path: Path, lines: list[str], separator: str, width: int) -> Header | None:
    """Returns the header for rows of ``width`` cells that follow these lines, if it is known."""
    above = (_filled(split_cells(line, separator)) for line in reversed(lines))
    names = next(filter(None, above), [])
    by_file_name = [
        name for word, name in COLUMNS_BY_FILE_NAME.items() if word in path.name.lower()
    ]
    if width == 2 and by_file_name and len(names) != width:
        names = by_file_name[:1]
    if len(names) != width - 1 or any(name.isdigit() for name in names):
        return None
    return Header(len(lines), separator, [UNNAMED_IMAGE_COLUMN, *names])


def _filled(cells: list[str]) -> list[str]:
    """Returns the cells that are not empty."""
    return [cell for cell in cells if cell]


def _celeba_in_words(cells: pd.DataFrame) -> pd.DataFrame:
    """Returns the cells with yes and no for CelebA's attributes, and its partition as ``split``."""
    for column in cells.columns.intersection(list(CELEBA_ATTRIBUTES)):
        cells[column] = _decoded(cells[column], CELEBA_ANSWERS)
    if "partition" in cells and "split" not in cells:
        cells["split"] = _decoded(cells["partition"], CELEBA_SPLITS)
    return cells


def _vggface2_in_words(cells: pd.DataFrame) -> pd.DataFrame:
    """Returns the cells with the genders spelt out, a ``split`` by the flag, and without names.

    A person's name is no label, and would otherwise be copied into the results.
    """
    if "gender" in cells:
        cells["gender"] = _decoded(cells["gender"], VGGFACE2_GENDERS)
    if "flag" in cells and "split" not in cells:
        cells["split"] = _decoded(cells["flag"], VGGFACE2_SPLITS)
    return cells.drop(columns="name", errors="ignore")


def _decoded(codes: pd.Series, words: dict[str, str]) -> pd.Series:
    """Returns the word for each code. A column with any other value is returned as it is."""
    distinct = pd.Series(codes.unique())
    # A spreadsheet may have written 1 as 1.0, or f as F.
    plain = distinct.str.normalize("NFKC").str.lower().str.replace("−", "-")
    plain = plain.str.replace(FLAG_PADDING, "", regex=True)
    if not plain.isin([*words, *MISSING_VALUES]).all():
        return codes
    return codes.map(dict(zip(distinct, plain.map(words).fillna(""), strict=True)))
