"""Checkpoints in the authors' formats, with seeded random weights."""

from argparse import Namespace

import numpy as np
import pytest
import torch

import avdemo
from avdemo.tasks.localization.paper_localizer import PaperLocalizer
from avdemo.tasks.localization.paper_networks import PaperNetwork
from tests.ui.concept_media import make_concept_video

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("uses_flow", "state_key", "prefix", "method"),
    [(True, "model", "", "hear-the-flow-resnet18"), (False, "model_state_dict", "module.", "lvs-resnet18")],
)
def test_a_checkpoint_makes_the_maps(runtime, tmp_path, uses_flow, state_key, prefix, method):
    torch.manual_seed(0)
    state = PaperNetwork(uses_flow).state_dict() | {"imgnet.fc.bias": torch.zeros(1000)}
    torch.save(
        {state_key: {prefix + key: value for key, value in state.items()}, "epoch": 3}, tmp_path / "a.pth"
    )
    assert torch.equal(
        PaperLocalizer(tmp_path / "a.pth").network.imgnet.conv1.weight, state["imgnet.conv1.weight"]
    )
    clip = avdemo.load(make_concept_video(tmp_path / "dog.mp4", "dog", 1), end=0.5)
    result = avdemo.localize(clip, weights=tmp_path / "a.pth", runtime=runtime)
    assert result.method == method
    assert np.ptp(result.maps, (1, 2)).min() > 0.7
    assert result.made_with["weights"] != avdemo.localize(clip, runtime=runtime).made_with["weights"]


@pytest.mark.parametrize("content", [{"model": {}}, {"model": Namespace()}, [1]])
def test_another_file_or_a_pickled_object_is_refused(tmp_path, content):
    torch.save(content, tmp_path / "a.pth")
    with pytest.raises(avdemo.InputError, match=r"a\.pth is not a Hear The Flow or LVS checkpoint"):
        PaperLocalizer(tmp_path / "a.pth")
