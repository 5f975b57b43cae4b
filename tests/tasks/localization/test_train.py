import json
import shutil

import numpy as np
import pytest
import torch

import avdemo
from avdemo.tasks.localization import train
from avdemo.tasks.localization.losses import compute_trimap_loss
from avdemo.training.artifacts import read_checkpoint, write_checkpoint
from avdemo.weights import load_weights, migrate_keys
from tests.fakes import draw_concepts, synthesize_concept
from tests.media_factories import make_video
from tests.scenes import MEDIA_SAMPLE_RATE, find_peak_position

STEP_COUNT = 12


@pytest.fixture(scope="module")
def weights_path(runtime, videos, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("avdemo.training.trainer.VALIDATION_BATCHES", 4)
        directory = tmp_path_factory.mktemp("weights")
        return train.train_localizer("hear-the-flow", [videos], directory, STEP_COUNT, runtime=runtime)


@pytest.mark.slow
def test_training_skips_unusable_videos_and_lowers_the_loss(weights_path):
    header = load_weights(weights_path, "hear-the-flow", {}).header
    assert header["videos"] + header["validation_videos"] == 5
    stage = json.loads(weights_path.with_name("hear-the-flow-metrics.json").read_text())["stages"]["rhythm"]
    assert stage["selected_loss"] < 0.7 * stage["initial_loss"]


@pytest.mark.slow
def test_trained_weights_localize(runtime, weights_path, tmp_path):
    frames = [draw_concepts("dog", "sheep")] * 25
    clip = avdemo.load(
        make_video(tmp_path / "clip.mp4", frames, sound=synthesize_concept("dog", 1), rate=MEDIA_SAMPLE_RATE)
    )
    result = avdemo.localize(clip, weights=weights_path, runtime=runtime)
    assert find_peak_position(result.maps[10])[0] < 0.5
    assert result.made_with["weights"] != avdemo.localize(clip, runtime=runtime).made_with["weights"]


@pytest.mark.slow
def test_both_methods_learn_the_same_weights_apart_from_the_attention(
    runtime, videos, weights_path, tmp_path
):
    lvs_path = train.train_localizer("lvs", [videos], tmp_path, STEP_COUNT, runtime=runtime)
    lvs_tensors = load_weights(lvs_path, "lvs", {}).tensors
    flow_tensors = load_weights(weights_path, "hear-the-flow", {}).tensors
    assert lvs_tensors.keys() == {key for key in flow_tensors if ".attention." not in key}
    assert all(torch.equal(tensor, flow_tensors[key]) for key, tensor in lvs_tensors.items())


def downgrade_checkpoints(work_directory):
    """Give the checkpoints the module keys and the example names of the first release."""
    for path in work_directory.glob("*.checkpoint"):
        state = read_checkpoint(path)
        for key in ("network", "best"):
            state[key] = migrate_keys(state[key], {"audio_encoder": "sound", "motion_encoder": "motion"})
        state["run"]["data"] = [
            [f"{name.rsplit('-', 2)[0]}-1-0123abcd.npz" for name in names] for names in state["run"]["data"]
        ]
        write_checkpoint(path, state)


def fail_on_restart(*_):
    pytest.fail("The stage was restarted.")


@pytest.mark.slow
def test_earlier_synchrony_checkpoint_resumes_into_the_current_architecture(
    runtime, videos, weights_path, tmp_path, monkeypatch, caplog
):
    ignore_later_stages = shutil.ignore_patterns("*-adapter.checkpoint", "*-flow.checkpoint")
    shutil.copytree(weights_path.parent / "work", tmp_path / "work", ignore=ignore_later_stages)
    downgrade_checkpoints(tmp_path / "work")
    monkeypatch.setattr(train, "compute_synchrony_loss", fail_on_restart)
    resumed_path = train.train_localizer("hear-the-flow", [videos], tmp_path, STEP_COUNT, runtime=runtime)
    assert resumed_path.read_bytes() == weights_path.read_bytes()
    assert "broken.mp4" in caplog.text
    assert "mute.mp4 has no sound" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("method", ["hear-the-flow", "lvs"])
def test_earlier_head_checkpoints_resume_with_their_architecture(
    runtime, videos, weights_path, tmp_path, monkeypatch, caplog, method
):
    shutil.copytree(
        weights_path.parent / "work", tmp_path / "work", ignore=shutil.ignore_patterns("*.checkpoint")
    )
    with monkeypatch.context() as patch:
        patch.setattr(train, "ARCHITECTURE_VERSION", 1)
        expected = train.train_localizer(method, [videos], tmp_path, 2, runtime=runtime).read_bytes()
    downgrade_checkpoints(tmp_path / "work")
    for name in "compute_synchrony_loss", "compute_similarity_loss", "compute_adapter_loss":
        monkeypatch.setattr(train, name, fail_on_restart)
    assert train.train_localizer(method, [videos], tmp_path, 2, runtime=runtime).read_bytes() == expected
    assert "to train the current one" in caplog.text


def test_too_few_videos_are_rejected(runtime, tmp_path):
    with pytest.raises(avdemo.InputError, match="at least 4"):
        train.train_localizer("lvs", [tmp_path], tmp_path / "out", runtime=runtime)


def test_trimap_loss_equals_the_published_one():
    similarity = torch.tensor([[[0.9, 0.1], [0.2, 0.2]], [[-0.3, -0.3], [0.8, 0.3]]])
    logits = np.array([[0.9, 0.2, 0.1], [0.8, -0.3, 0.3]]) / 0.07  # positive, easy negative, hard negative
    expected = np.mean(np.log(np.exp(logits).sum(1)) - logits[:, 0])
    assert compute_trimap_loss(similarity).item() == pytest.approx(expected, rel=0.02)
