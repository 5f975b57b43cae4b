import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import avdemo
from avdemo.cli import main
from avdemo.tasks.matching import evaluate, train
from avdemo.tasks.matching.losses import compute_pair_loss
from avdemo.tasks.matching.model import CorrespondenceModel
from avdemo.tasks.matching.sync_model import LAGS, OFFSET_TOLERANCE_SECONDS
from avdemo.training.report import Metric
from avdemo.weights import load_weights
from tests.tasks.legacy_checkpoints import downgrade_checkpoints

STEP_COUNT = 6


@pytest.fixture(scope="module")
def weights_path(videos, runtime, tmp_path_factory):
    directory = tmp_path_factory.mktemp("avc")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("avdemo.training.trainer.VALIDATION_BATCHES", 2)
        arguments = ["train", "avc", str(videos), "-o", str(directory), "--steps", str(STEP_COUNT)]
        assert main(arguments, runtime=runtime) == 0
    return directory / "avc.safetensors"


@pytest.mark.slow
def test_training_lowers_the_sync_loss_on_the_usable_videos(weights_path):
    header = load_weights(weights_path, "avc", {}).header
    assert header["videos"] + header["validation_videos"] == 5
    assert header["training"]["timing"]["loss"] < header["training"]["timing"]["loss_before"] - 0.3


@pytest.mark.slow
def test_trained_weights_estimate_an_offset(weights_path, videos, runtime):
    result = avdemo.check_match(avdemo.load(videos / "5.mp4"), weights=weights_path.parent, runtime=runtime)
    assert result.likeliest_offset == pytest.approx(0, abs=0.2)
    assert result.made_with["weights"] == load_weights(weights_path, "avc", {}).digest


@pytest.mark.slow
def test_checkpoints_with_format_1_keys_resume(weights_path, videos, runtime, tmp_path, monkeypatch, caplog):
    shutil.copytree(weights_path.parent / "work", tmp_path / "work")
    downgrade_checkpoints(CorrespondenceModel, tmp_path)
    for name in "compute_embedding_loss", "compute_localization_loss", "compute_sync_loss":
        monkeypatch.setattr(train, name, lambda *_, **__: pytest.fail("A stage restarted."))
    resumed_path = train.train_avc([videos], tmp_path, steps=STEP_COUNT, runtime=runtime)
    assert resumed_path.read_bytes() == weights_path.read_bytes()
    assert "broken.mp4" in caplog.text


@pytest.mark.slow
def test_evaluation_scores_offsets_with_the_sign_that_it_applies(videos, runtime, tmp_path, monkeypatch):
    (tmp_path / "clips").mkdir()
    rows = [json.dumps({"file": str(videos / f"{index}.mp4"), "split": "test"}) for index in (0, 1)]
    (tmp_path / "clips" / "manifest.jsonl").write_text("\n".join(rows))
    monkeypatch.setattr(evaluate, "OFFSET_SIGNS", (1, -1))
    monkeypatch.setattr(evaluate, "MIN_DUBBED_CLIP_SECONDS", 3)
    report = evaluate.evaluate_matching(tmp_path, runtime=runtime)
    assert report.get_result("correspondence", Metric.recall, subset="any other clip").sample_size == 2
    assert report.get_result("correspondence", Metric.specificity, subset="any other clip").sample_size == 2
    assert report.get_result("dubbed_spans", Metric.recall, subset="dubbed middle").sample_size == 2
    assert report.get_result("retrieval", Metric.recall_at_1, subset="audio to video").baseline.value == 0.5
    offset_accuracy = report.get_result("offsets", Metric.accuracy, subset="shifted")
    assert offset_accuracy.sample_size == 4
    assert offset_accuracy.value >= 0.75
    assert offset_accuracy.baseline.value == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(
    ("logits", "expected_loss"),
    [(torch.zeros(9, 9), np.log(2)), (torch.full((9, 9), -20.0), 10), (40 * torch.eye(9) - 20, 0)],
)
def test_pair_loss_weights_positives_and_negatives_equally(logits, expected_loss):
    assert compute_pair_loss(logits).item() == pytest.approx(expected_loss, abs=1e-6)


@given(st.floats(0.1, 1e4), st.sampled_from([1, -1]), st.integers(0, 1000))
def test_sampled_offset_exceeds_the_tolerance_and_is_within_range(duration, sign, seed):
    offset = evaluate.sample_offset(duration, sign, np.random.default_rng(seed))
    assert OFFSET_TOLERANCE_SECONDS < sign * offset < LAGS[-1]
