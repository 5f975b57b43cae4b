import errno
import json
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from avdemo import AvdemoError, InputError
from avdemo.training.trainer import StageReport, TrainingStage, run_stages

STEP_COUNT = 90
CHECKPOINT_PATH = Path("work/line.checkpoint")


class LinearModel(torch.nn.Module):
    """A linear function, with parameters of the given names in the given order."""

    def __init__(self, names):
        super().__init__()
        for name in names:
            self.register_parameter(name, torch.nn.Parameter(torch.zeros(())))

    def forward(self, inputs):
        parameters = dict(self.named_parameters())
        return parameters.get("slope", parameters.get("gain")) * inputs + self.bias


class RunResult(NamedTuple):
    slope: float
    step_count: int
    report: StageReport


def train_linear_model(
    directory, interrupt_after=None, validation_slope=2, names=("slope", "bias"), **settings
):
    model = LinearModel(names)
    step_count = 0

    def compute_error(rng, slope):
        inputs = torch.tensor(rng.normal(size=8)).float()
        return (model(inputs) - slope * inputs).square().mean()

    def compute_train_loss(rng):
        nonlocal step_count
        if step_count == interrupt_after:
            raise KeyboardInterrupt
        step_count += 1
        return compute_error(rng, 2)

    stage = TrainingStage(
        module=model,
        train_loss=compute_train_loss,
        validation_loss=lambda rng: compute_error(rng, validation_slope),
        steps=STEP_COUNT,
        learning_rate=0.1,
    )
    settings.setdefault("data_fingerprint", "a")
    report = run_stages("line", [stage], output_directory=directory, seed=3, **settings)
    return RunResult((model(1.0) - model(0.0)).item(), step_count, report.stages["main"])


@pytest.fixture
def uninterrupted_result(tmp_path):
    return train_linear_model(tmp_path / "uninterrupted")


@pytest.fixture
def interrupted_directory(tmp_path):
    """Has a checkpoint from step 30."""
    with pytest.raises(KeyboardInterrupt):
        train_linear_model(tmp_path, interrupt_after=31)
    return tmp_path


def test_training_converges(uninterrupted_result):
    assert uninterrupted_result.slope == pytest.approx(2, abs=0.05)


def test_interrupted_run_resumes_to_the_same_result(uninterrupted_result, interrupted_directory):
    expected = uninterrupted_result._replace(step_count=uninterrupted_result.step_count - 30)
    assert train_linear_model(interrupted_directory) == expected


def test_checkpoint_without_history_resumes(uninterrupted_result, interrupted_directory):
    state = torch.load(interrupted_directory / CHECKPOINT_PATH)
    del state["history"]
    torch.save(state, interrupted_directory / CHECKPOINT_PATH)
    resumed_result = train_linear_model(interrupted_directory)
    assert resumed_result.slope == uninterrupted_result.slope
    assert resumed_result.step_count == uninterrupted_result.step_count - 30


def test_migration_resumes_renamed_and_reordered_parameters(uninterrupted_result, interrupted_directory):
    def migrate_state_dict(stage_name, state_dict):
        return {key.replace("slope", "gain"): value for key, value in state_dict.items()}

    resumed_result = train_linear_model(
        interrupted_directory, names=("bias", "gain"), migrate_state_dict=migrate_state_dict
    )
    assert resumed_result.slope == uninterrupted_result.slope
    assert resumed_result.step_count == uninterrupted_result.step_count - 30


def test_mismatched_checkpoint_error_names_the_file(interrupted_directory):
    with pytest.raises(InputError, match=r"line\.checkpoint does not match the model"):
        train_linear_model(interrupted_directory, names=("gain", "bias"))


@pytest.mark.parametrize("kept_fraction", [0, 0.5, 0.99])
def test_truncated_checkpoint_restarts_the_stage(
    uninterrupted_result, interrupted_directory, kept_fraction, caplog
):
    path = interrupted_directory / CHECKPOINT_PATH
    content = path.read_bytes()
    path.write_bytes(content[: int(kept_fraction * len(content))])
    assert train_linear_model(interrupted_directory) == uninterrupted_result
    assert str(path) in caplog.text


def test_full_disk_names_the_file_and_keeps_the_checkpoint(interrupted_directory, monkeypatch):
    def fail_write(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected = (interrupted_directory / CHECKPOINT_PATH).read_bytes()
    monkeypatch.setattr(Path, "write_bytes", fail_write)
    with pytest.raises(AvdemoError, match=r"line\.checkpoint: No space left on device"):
        train_linear_model(interrupted_directory)
    assert (interrupted_directory / CHECKPOINT_PATH).read_bytes() == expected


def test_changed_data_fingerprint_restarts_the_stage(uninterrupted_result, interrupted_directory):
    assert train_linear_model(interrupted_directory, data_fingerprint="b") == uninterrupted_result


def test_rising_validation_loss_stops_early_and_restores_initial_weights(tmp_path):
    result = train_linear_model(tmp_path, validation_slope=-2)
    assert result.step_count < STEP_COUNT
    assert result.slope == 0


def test_metrics_file_has_the_loss_history(uninterrupted_result, tmp_path):
    metrics = json.loads((tmp_path / "uninterrupted" / "line-metrics.json").read_text())
    stage = metrics["stages"]["main"]
    assert metrics["device"] == "cpu"
    assert stage["selected_loss"] == min(entry["validation_loss"] for entry in stage["history"])
