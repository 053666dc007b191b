"""The components against OFIQ's own values, and OFIQ's CSV in each of its headers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fiqa_lab
from fiqa_lab import Assessor
from fiqa_lab.components.landmarks import Landmarks
from fiqa_lab.components.mappings import LATER_OFIQ_NAMES, OFIQ_MAPPINGS, to_quality_scale
from fiqa_lab.components.measure import NEED_MESH, NOT_COMPUTED, values_from_landmarks
from fiqa_lab.core.media.images import decode_image
from fiqa_lab.data.score_files import read_scores
from fiqa_lab.errors import UserError


def test_every_mapping_gives_the_conformance_tables_values(shared):
    table = pd.read_csv(shared / "expected/ofiq/ofiq_expected_results.csv", sep=";")
    for name in OFIQ_MAPPINGS:
        assert list(to_quality_scale(name, table[name])) == list(table[f"{name}.scalar"]), name


def test_mappings_by_hand():
    for name, native, value in [
        ("LuminanceMean", 0.225396, 62),
        ("UnderExposurePrevention", 0.92, 40),
        ("LeftwardCropOfTheFaceImage", 1, 73),
        ("HeadPoseYaw", -27.373343, 79),
        ("HeadPoseYaw", 120, 0),
        ("NoHeadCoverings", 0.1, 56),
    ]:
        assert to_quality_scale(name, native) == value
    assert np.isnan(to_quality_scale("HeadSize", np.nan))


def test_formulas_match_ofiqs_library_on_its_landmarks(shared):
    expected, points = (
        pd.read_csv(shared / f"expected/ofiq/{name}.csv", sep=";", index_col=0)
        for name in ("ofiq_lfw_given_landmarks", "ofiq_lfw_landmarks")
    )
    rows = []
    for name, row in expected.iterrows():
        p = points.loc[name].dropna().to_numpy(float).reshape(98, 2)
        photo = decode_image((shared / "data/lfw/images" / name).read_bytes())
        pose = row[["HeadPoseYaw", "HeadPosePitch", "HeadPoseRoll"]].to_dict()
        rows.append(values_from_landmarks(photo, Landmarks.dense(p[60:96], p, p[54], p[16]), pose))
    ours = pd.DataFrame(rows, expected.index)
    tolerances = {"IlluminationUniformity": 0.02, "NaturalColour": 0.01, "DynamicRange": 1e-3}
    for name in expected.columns[:18]:
        usual = 1e-4 if "Luminance" in name else 1e-3 if "Exposure" in name else 2e-6
        assert abs(ours[name] - expected[name]).max() <= tolerances.get(name, usual), name
        assert abs(to_quality_scale(name, ours[name]) - expected[f"{name}.scalar"]).max() <= 1, name


def test_five_landmarks_need_no_download_and_decide_nothing(run, portraits):
    photo = portraits[0]
    Path("in").mkdir()
    turned = np.array(Image.fromarray(photo).rotate(15))
    for name, image in {"a": photo, "b": photo // 3, "c": turned, "d": photo[:, ::-1]}.items():
        Image.fromarray(image).save(f"in/{name}.png")
    Image.new("RGB", (90, 90), "grey").save("in/e.png")
    run("score", "input=in", "out=plain.csv")
    assert "mesh=true" in run("score", "input=in", "components=true", "out=all.csv")
    plain = pd.read_csv("plain.csv")
    table = pd.read_csv("all.csv")
    pd.testing.assert_frame_equal(table[plain.columns], plain)
    assert not [name for name in table if name.split(".")[-1] in (*NEED_MESH, *NOT_COMPUTED)]

    def native(name):
        return table[f"components.{name}.native"]

    assert native("LuminanceMean")[1] < native("LuminanceMean")[0] / 5  # light is linear
    assert native("HeadPoseRoll")[2] - native("HeadPoseRoll")[0] == pytest.approx(15, abs=3)
    assert native("HeadPoseYaw")[3] == pytest.approx(-native("HeadPoseYaw")[0], abs=6)
    assert table.filter(like=".native").iloc[4].isna().all()
    result = Assessor.load(components=True).assess("in/a.png")
    assert result.components["DynamicRange.native"] == pytest.approx(native("DynamicRange")[0])
    run("score", "input=in", "components=true", "out=all.csv", "overwrite=true")


def test_a_second_face_is_measured(portraits):
    alone = np.array(Image.fromarray(portraits[0]).resize((240, 240)))
    small = np.pad(alone[::2, ::2], ((60, 60), (0, 0), (0, 0)))
    table = fiqa_lab.score([alone, np.hstack([alone, small])], components=True)
    assert list(table["components.SingleFacePresent.native"]) == pytest.approx([0, 0.25], abs=0.08)


def test_the_mesh_and_the_segmenter_follow_real_ofiq(shared):
    theirs = pd.read_csv(shared / "expected/ofiq/frll.csv").iloc[::12]
    theirs.columns = [LATER_OFIQ_NAMES.get(n := name.removesuffix(".mapped"), n) for name in theirs]
    ours = fiqa_lab.score([shared / "data/frll" / n for n in theirs["image"]], components=True)
    assert len(ours.filter(like=".native").columns) == 22
    for name, least in {"LuminanceMean": 0.9, "HeadPoseYaw": 0.85, "DynamicRange": 0.7}.items():
        both = pd.DataFrame([ours[f"components.{name}"].to_numpy(), theirs[name].to_numpy()]).T
        assert both[both[1] >= 0].corr("spearman").at[0, 1] > least, name


def test_a_busy_background_scores_lower(shared):
    photo = decode_image((shared / "data/frll/images/001/001_03.jpg").read_bytes())
    busy = photo.copy()
    busy[:, :90] = busy[:, -90:] = 255 * (np.arange(len(photo)) // 6 % 2)[:, None, None]
    plain, striped = fiqa_lab.score([photo, busy], components=True)[
        "components.BackgroundUniformity"
    ]
    assert plain > 80 > 50 > striped


def test_a_study_ranks_by_each_component_and_score_by_none(run, refused, people):
    data = "dataset=folder", f"dataset.root={people}", "recognizer=tiny", "erc.resamples=0"
    only = "scorer.components.only=[headposeyaw,DynamicRange]"
    run("eval", *data, "scorer=components", only, "out=study")
    names = set(pd.read_csv("study/summary.csv")["scorer"])
    assert names == {"components.HeadPoseYaw", "components.DynamicRange"}
    assert "components=true" in refused("score", f"input={people}", "scorer=components")
    assert "mesh=true" in refused("eval", *data, "scorer=components", only[:23] + "EyesOpen")


@pytest.mark.parametrize(
    ("native", "scaled", "yaw"),
    [
        ("", ".scalar", "HeadPoseYaw"),
        (".native", ".scalar", "HeadPoseYawFrontal"),
        (".native", ".mapped", "HeadPoseYawFrontal"),
    ],
)
def test_ofiqs_three_headers(native, scaled, yaw):
    names = ("UnifiedQualityScore", yaw, "MouthClosed")
    header = ["Filename", *(name + end for end in (native, scaled) for name in names), "time", ""]
    rows = ["a.jpg;24.5;-20.0;-nan;63;88;-1;5", "b.jpg;0;0;0;-1;-1;-1;5", "c.jpg;;;0"]
    (path := Path("ofiq.csv")).write_text("\n".join([";".join(header), *rows]))
    assert list(read_scores(path)) == ["image", "ofiq"]
    table = read_scores(path, components=True).set_index("image")
    assert table.loc["a.jpg"].dropna().to_dict() == {"ofiq": 24.5, "ofiq.HeadPoseYaw": 88}
    assert table.loc[["b.jpg", "c.jpg"]].isna().all(axis=None)
    path.write_text(path.read_text().replace("24.5", "25.725.035"))
    with pytest.raises(UserError, match="not a number"):
        read_scores(path)
