import pytest
import torch

import avdemo
from avdemo.tasks.curiosity import pipeline
from avdemo.training.artifacts import read_checkpoint, write_checkpoint

TOTAL_FRAMES = 2048  # four rollouts


def list_layer_keys(*layer_names):
    return [f"{name}.{parameter}" for name in layer_names for parameter in ("weight", "bias")]


# The agent's keys in a format 1 checkpoint. Optimizer states depend on their order.
FORMAT_1_SHARED_KEYS = [
    *list_layer_keys("policy.body.0.0", "policy.body.0.2", "policy.body.0.4", "policy.body.0.7"),
    *list_layer_keys("policy.body.1", "policy.choice", "policy.value"),
    "curiosity.standard.running_mean",
    "curiosity.standard.running_var",
    "curiosity.standard.num_batches_tracked",
]
FORMAT_1_REWARD_MODEL_KEYS = {
    "she": list_layer_keys("curiosity.picture", "curiosity.sound", "curiosity.judge.1", "curiosity.judge.3"),
    "icm": list_layer_keys(
        "curiosity.first", *(f"curiosity.blocks.{index}" for index in range(4)), "curiosity.last"
    ),
}


@pytest.fixture
def checkpoint_path(tmp_path):
    return tmp_path / "checkpoint.pt"


@pytest.fixture
def run_training(runtime):
    def run_with_defaults(reward, frames=TOTAL_FRAMES, **options):
        return avdemo.explore("breakout", reward, frames, runtime=runtime, **options)

    return run_with_defaults


def assert_equal_runs(actual, expected):
    torch.testing.assert_close(actual.agent.state_dict(), expected.agent.state_dict(), rtol=0, atol=0)
    assert actual.scores == expected.scores


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_result(run_training, checkpoint_path, monkeypatch):
    def interrupt_run(fraction):
        if fraction > 0.4:
            raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        run_training("icm", checkpoint=checkpoint_path, progress=interrupt_run)
    fractions = []
    resumed_run = run_training("icm", checkpoint=checkpoint_path, progress=fractions.append)
    assert fractions == [0.75, 1]
    assert_equal_runs(resumed_run, run_training("icm"))


@pytest.mark.parametrize("reward", ["she", "icm"])
def test_a_format_1_checkpoint_resumes_like_a_current_one(reward, run_training, checkpoint_path, tmp_path):
    run_training(reward, TOTAL_FRAMES // 2, checkpoint=checkpoint_path)
    state = read_checkpoint(checkpoint_path)
    legacy_keys = FORMAT_1_SHARED_KEYS + FORMAT_1_REWARD_MODEL_KEYS[reward]
    legacy_state = {
        "format": 1,
        "run": f"breakout, {reward}, seed 0",
        "frames": TOTAL_FRAMES // 2,
        "parts": {
            "agent": dict(zip(legacy_keys, state["parts"]["agent"].values(), strict=True)),
            "scale": {"variance": state["parts"]["scale"]["variance"]},
            "policy": state["parts"]["policy"],
            "curiosity": state["parts"]["curiosity"],
        },
        "history": {key: state["history"][key] for key in ("frames", "episodes", "rollouts", "heard")},
        "sounds": state["sounds"],
        "consoles": state["consoles"],
    }
    legacy_path = tmp_path / "legacy.pt"
    write_checkpoint(legacy_path, legacy_state)
    fractions = []
    resumed_run = run_training(reward, checkpoint=legacy_path, progress=fractions.append)
    assert fractions == [0.75, 1]
    assert_equal_runs(resumed_run, run_training(reward, checkpoint=checkpoint_path))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [({"seed": 1}, "another run"), ({"frames": 100}, "frames must be at least 200 .* got 100")],
)
def test_another_runs_checkpoint_is_refused_and_kept(
    options, expected_message, run_training, checkpoint_path
):
    run_training("random", 200, checkpoint=checkpoint_path)
    content = checkpoint_path.read_bytes()
    with pytest.raises(avdemo.InputError, match=expected_message):
        run_training("random", checkpoint=checkpoint_path, **options)
    assert checkpoint_path.read_bytes() == content


def test_a_damaged_checkpoint_is_refused(run_training, checkpoint_path):
    run_training("random", 200, checkpoint=checkpoint_path)
    for content in checkpoint_path.read_bytes()[:5000], b"", b"not a checkpoint":
        checkpoint_path.write_bytes(content)
        with pytest.raises(avdemo.InputError, match="damaged"):
            run_training("random", checkpoint=checkpoint_path)
