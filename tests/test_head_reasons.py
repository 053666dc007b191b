"""A head knows its own reasons, so models with different lists of reasons work side by side."""

from pathlib import Path

import numpy as np
import pytest
import torch

from fiqa_lab import Assessor
from fiqa_lab.core.reasons import REASONS
from fiqa_lab.data.readers import demo
from fiqa_lab.errors import UserError
from fiqa_lab.nets.network import Network
from fiqa_lab.store import checkpoint
from fiqa_lab.store.files import packaged_folder

FIRST_EIGHT = ["blur", "low_resolution", "noise", "compression"]
FIRST_EIGHT += ["dark", "bright", "occlusion", "pose"]
#: A checkpoint from before heads listed their reasons.
UNLISTED = packaged_folder("checkpoints") / "swift_v2.ckpt"


def with_fixed_costs(path: Path, costs: dict[str, float]) -> None:
    """Writes a Swift that has just these reasons, and gives every face these costs."""
    content = torch.load(UNLISTED, weights_only=True)
    content["architecture"]["head"]["reasons"] = list(costs)
    state = content["state_dict"]
    state["head.costs.1.weight"] = torch.zeros(len(costs), state["head.costs.1.weight"].shape[1])
    state["head.costs.1.bias"] = torch.tensor(list(costs.values())).log()
    torch.save(content, path)


def test_a_checkpoint_without_the_list_has_the_first_eight_reasons():
    assert "reasons" not in torch.load(UNLISTED, weights_only=True)["architecture"]["head"]
    assert checkpoint.read(UNLISTED)["architecture"]["head"]["reasons"] == FIRST_EIGHT
    assert list(REASONS[:8]) == FIRST_EIGHT


def test_a_new_head_has_every_reason_and_its_description_says_so():
    network = Network({"name": "mobilefacenet"}, {"size": 112}, {"name": "reasons"})
    assert network.spec["head"] == {"name": "reasons", "reasons": list(REASONS)}
    assert network.head.costs(torch.zeros(2, 128)).shape == (2, len(REASONS))


@pytest.mark.parametrize("reasons", [["blurry"], [], ["blur", "blur"], "blur"])
def test_a_wrong_list_of_reasons_is_refused(reasons):
    with pytest.raises(UserError, match="reason"):
        Network({"name": "mobilefacenet"}, {"size": 112}, {"name": "reasons", "reasons": reasons})


def test_each_cost_keeps_its_name_in_the_scorer_the_cache_and_the_bundle(run):
    costs = {"filter": 0.9, "blur": 0.1, "uneven_light": 2.0, "pose": 0.6}
    with_fixed_costs(Path("mine.ckpt"), costs)
    words = ("scorer.swift.weights=mine.ckpt", "aligner=mtcnn")
    run("export", *words, "out=mine.zip")
    for source in (words, words, ["mine.zip"]):  # The second comes from the cached graph.
        result = Assessor.load(*source).assess(demo.portraits()[0])
        assert result.reasons == ("uneven_light", "filter", "pose")
        assert "evenly lit" in result.advice[0]
        assert list(result.outputs) == [f"cost_{reason}" for reason in costs]
        np.testing.assert_allclose(list(result.outputs.values()), list(costs.values()), rtol=1e-5)
