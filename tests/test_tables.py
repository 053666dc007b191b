"""Tables, attribute files and score files, as people really save them."""

import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fiqa_lab.core.detection.face import FaceInPhoto
from fiqa_lab.data import preparation
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.groups import build_attribute
from fiqa_lab.data.matching import match_paths
from fiqa_lab.data.readers import comparisons
from fiqa_lab.data.score_files import read_scores
from fiqa_lab.data.tables import read_table, write_table
from fiqa_lab.errors import UserError
from fiqa_lab.scorers.file import File
from fiqa_lab.scorers.scorer import Faces


def saved(text, name="t.csv"):
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return Path(name)


@pytest.mark.parametrize(
    "text",
    [
        "image,identity,group,q\na/1.jpg,007,NA,0.5\nb/2.jpg,8,x,-1.25\n",
        "image;identity;group;q\na/1.jpg;007;NA;0,5\nb/2.jpg;8;x;-1,25\n",
        "image\tidentity\tgroup\tq\na/1.jpg\t007\tNA\t0.5\nb/2.jpg\t8\tx\t-1.25",
        "\ufeffimage,identity,group,q\r\na\\1.jpg,007,NA,0.5\r\n\r\n,,,\r\nb\\2.jpg,8,x,-1.25\r\n",
        "Faces of 2026, first batch\n\n Image , IDENTITY,Group ,Q\n"
        " a/1.jpg , 007, NA ,0.5,\n./b/2.jpg,8,x,-1.25,\n",
        'sep=,\n"image","identity","group","q",\n"a/1.jpg","007","NA","0,5"\n"b/2.jpg","8","x","-1,25"\n',
    ],
)
def test_every_form_gives_the_clean_result(text):
    table = read_table(saved(text), ["image", "identity"])
    assert list(table.paths("image")) == ["a/1.jpg", "b/2.jpg"]
    assert table.cells[["identity", "group"]].to_numpy().tolist() == [["007", "NA"], ["8", "x"]]
    assert list(table.numbers("q")) == [0.5, -1.25]


@pytest.mark.parametrize(
    "text, message",
    [
        ('image,q\na,1\nb,"1,234"\n', "line 3: q '1,234' may hold a decimal comma or a thousands"),
        ("Title\nimage,q\n\na,0.5\nb,O.7\n", "line 5: q 'O.7' is not a number"),
        ("image,q\na,0,5\n", "line 2: there are more cells"),
        ("image,q\na,0,5,6\n", "line 2"),
        ("image,q,Q\na,1,2\n", "two columns are called 'q'"),
        ("file,q\na,1\n", "no header with the columns image"),
        ("image,q\n", "no rows"),
        ("", "It is empty"),
        ("image,q\né,1\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_names_the_line_and_cause(text, message):
    with pytest.raises(UserError, match=message):
        read_table(saved(text), ["image"]).numbers("q")


def test_our_tables_stay_text_in_a_spreadsheet_and_read_back_exactly():
    names = ["=1+1.jpg", "+x", "-y", "@z", "'=quoted", "O'Brien", 'a,"b"', "007", "NA", "é"]
    scores = np.random.default_rng(0).normal(size=len(names))
    write_table(pd.DataFrame({"image": names, "score": scores}), Path("t.csv"))
    assert not pd.read_csv("t.csv", keep_default_na=False)["image"].str.match(r"[=+\-@]").any()
    table = read_table("t.csv", ["image"])
    assert list(table.cells["image"]) == names and (table.numbers("score") == scores).all()


def faces():
    return Dataset(
        pd.DataFrame(
            {
                "image": ["007/1.jpg", "Ann/1.jpg", "Bo/1.jpg", "Cy/1.jpg"],
                "identity": ["007", "Ann", "Bo", "Cy"],
            }
        )
    )


def test_attributes_unify_spellings_and_report_what_is_unmatched():
    dataset = preparation.with_attributes(
        faces(), saved("Identity;Sex\n007;male\nann; MALE\nBo;male\nDee;female\n")
    )
    assert list(dataset.images["sex"]) == ["male", "male", "male", ""]
    assert "Dee" in dataset.notes[0] and "Cy" in dataset.notes[1]


@pytest.mark.parametrize(
    "text, message",
    [
        ("identity,sex\nAnn,f\nAnn,m\n", "line 3: identity 'Ann' stands on an earlier line"),
        ("identity,sex\nAnn,f\n7,m\n", "line 3.*leading zeros"),
        ("identity,sex\nZed,f\n", "No identity of"),
        ("image,sex\n1.jpg,f\n", "could be"),
    ],
)
def test_attribute_mistakes(text, message):
    with pytest.raises(UserError, match=message):
        preparation.with_attributes(faces(), saved(text))


def test_paths_match_by_their_longest_ending():
    ours = ["a/1.jpg", "b/1.jpg", "x/b/1.jpg", "c/2.jpg"]
    theirs = ["C:\\data\\b\\1.jpg", "/home/x/b/1.jpg", "2.jpg", "z/1.jpg"]
    assert list(match_paths(theirs, ours, "file")) == [1, 2, 3, -1]
    with pytest.raises(UserError, match="several rows"):
        match_paths(["/p/a/1.jpg", "/q/a/1.jpg"], ours, "file")


@pytest.mark.parametrize(
    "text, message",
    [
        ("a,b,mated,similarity\nx,y,1,.9\ny,x,1,.9\n", "line 3: this pair stands on an earlier"),
        ("a,b,mated,similarity\nx,y,2,.9\n", "line 2: mated '2' is neither"),
        ("a,b,mated,similarity\nx,y,1,.1\nx,z,0,.9\n", "as distances would"),
    ],
)
def test_comparison_mistakes(text, message):
    with pytest.raises(UserError, match=message):
        comparisons.read(saved(text))


def test_ofiq_failures_are_not_scores():
    text = (
        "Filename;UnifiedQualityScore;Sharpness;UnifiedQualityScore.scalar;Sharpness.scalar;assessment_time_in_ms;\n"
        "a.png;24.329985;1;63;5;100\nb.png;0;0;-1;-1;90\nc.png;12\n"
    )
    table = read_scores(saved(text))
    assert list(table) == ["image", "ofiq"]
    assert list(table["ofiq"]) == pytest.approx([24.329985, np.nan, np.nan], nan_ok=True)


def test_ofiqs_header_after_another_program_has_rewritten_it():
    header = "filename,unified_quality_score,Unified Quality Score scalar,sharpness_scalar\n"
    table = read_scores(saved(header + "a.png,24.5,63,5\nb.png,0,-1,7\n"), components=True)
    assert table.fillna(0).to_numpy().tolist() == [["a.png", 24.5, 5], ["b.png", 0, 7]]


def test_labels_and_numbers_in_other_spellings_form_the_same_groups():
    rows = "007;male;2,05e+01;1.0e+00\nAnn;male.;２０,５;0\nBo;male;#DIV/0!;01\nCy;f;30;0.0\n"
    images = preparation.with_attributes(faces(), saved("identity;sex;age;ok\n" + rows)).images
    found = [list(build_attribute(name, images, np.arange(4)).labels) for name in ("sex", "age")]
    assert found == [["male", "male", "male", "f"], ["20.5", "20.5", "", "30"]]
    assert list(read_table("t.csv", ["ok"]).flags("ok")) == [True, False, True, False]


def test_text_score_files():
    assert read_scores(
        saved("/my data/a 1.jpg 0.5\r\n\nb.jpg -2e-1\n", "cr.txt")
    ).to_numpy().tolist() == [["/my data/a 1.jpg", 0.5], ["b.jpg", -0.2]]
    assert read_scores(saved("a.jpg" + " 0.5" * 64, "feat.list"))["feat"].item() == 4
    assert read_scores(saved("image\tq\na.jpg\t1\n", "table.txt"))["q"].item() == 1
    for text, message in [
        ("a.jpg 1\na.jpg 1.1\n", "line 2.*earlier"),
        ("a.jpg" + " 0.125" * 64, "unit length"),
    ]:
        with pytest.raises(UserError, match=message):
            read_scores(saved(text, "s.txt"))


SCORED = [["A_b/A_b_0001.jpg", 0.5], ["C/C_0012.jpg", -0.25]]


@pytest.mark.parametrize(
    "text",
    [
        "img;score\nA_b\\A_b_0001.jpg;[0.5000]\nC\\C_0012.jpg;[-0.25]\n",
        "ID\tNum\tScore\nA_b\t1\t0.5\nC\t12\t-0.25\n",
        "ID  Num Score\r\nA_b 1 0.5\r\nC 12 -0.25\r\n",
        "path score\nA_b/A_b_0001.jpg 0.5\nC/C_0012.jpg -0.25\n",
        "A_b/A_b_0001.jpg,0.5\nC/C_0012.jpg,-0.25\n",
        "# scores\nA_b/A_b_0001.jpg;0,5\nC/C_0012.jpg;-0,25\n",
        "A_b/A_b_0001.jpg tensor([0.5])\nC/C_0012.jpg [[-0.25]]\n",
        "A_b/A_b_0001.jpg 0.5\nC/C_0012.jpg -0.25\nA_b/A_b_0001.jpg 0.500002\n",
        "image,q\nA_b/A_b_0001.jpg,0.5\nC/C_0012.jpg,-0.25\nC/C_0012.jpg,-0.25\n",
    ],
)
def test_score_files_as_their_tools_write_them(text):
    assert read_scores(saved(text, "s.txt")).to_numpy().tolist() == SCORED


def looked_up(names, path, **settings):
    scorer = File(str(path), **settings)
    faces = Faces(np.empty((len(names), 0)), shots=[FaceInPhoto(name, b"") for name in names])
    return scorer, list(scorer.outputs_for(faces).popitem()[1])


def test_a_list_is_negated_under_any_spelling_of_its_name():
    path = saved("a.jpg 2\nb.jpg 3\n", "GraFIQs_image.txt")
    for names in (["GraFIQs_image"], ["grafiqs_image", "GRAFIQS_IMAGE"]):
        scorer, scores = looked_up(["a.jpg", "b.jpg"], path, lower_is_better=names)
        assert scores == [-2, -3] and not scorer.notes
    assert "lower_is_better=[GraFIQs_image]" in looked_up(["a.jpg", "b.jpg"], path)[0].notes[0]


def test_a_flattened_or_converted_copy_matches_only_where_that_is_certain():
    ours = ["A/A_0001.jpg", "B/B_0001.jpg", "B/B_0002.jpg"]
    flat = ["data/images/B_0002.jpg", "data/images/Z_0001.jpg", "data/images/A_0001.jpg"]
    assert list(match_paths(flat, ours, "file")) == [2, -1, 0]
    assert list(match_paths(["D:\\b\\b_0002.PNG", "x/B_0001.png"], ours, "file")) == [2, -1]
    for theirs, ours, message in [
        (["z/1.jpg"], ["a/1.jpg", "b/2.jpg"], "No row"),
        (["y/1.jpg", "z/2.jpg"], ["a/1.jpg", "b/2.jpg"], "No row"),
        (["z/1.jpg", "z/2.jpg"], ["a/1.jpg", "b/1.jpg", "b/2.jpg"], "could be"),
        (["00001"], ["00001.jpg"], "No row"),
    ]:
        with pytest.raises(UserError, match=message):
            match_paths(theirs, ours, "file")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickled_scores(protocol):
    content = {"a.jpg": np.float32(0.5), "b.jpg": np.array([0.25]), "c.jpg": 1.0}
    assert list(read_scores(saved(pickle.dumps(content, protocol), "q.pkl"))["q"]) == [0.5, 0.25, 1]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("value", [MakesAFolder(), np.array([None], object)])
def test_a_pickle_never_runs_code(value):
    with pytest.raises(UserError, match="not a pickle of plain data"):
        read_scores(saved(pickle.dumps({"a.jpg": value}), "q.pkl"))
    assert not Path("ran").exists()
