"""The checkpoint from which a training run resumes. Its string keys are a file format, so they are fixed.

Format 1 differs only in the keys of the agent's state dict. Optimizer states refer to parameters by index, so
reordering a network's attributes needs a new format.
"""

from pathlib import Path
from typing import Any

import torch

from avdemo.errors import DamagedFileError, InputError
from avdemo.tasks.curiosity.model import Agent
from avdemo.tasks.curiosity.trainer import AgentTrainer, TrainingHistory
from avdemo.training.artifacts import read_checkpoint, write_checkpoint
from avdemo.weights import migrate_keys

CHECKPOINT_FORMAT = 2


def save_checkpoint(trainer: AgentTrainer, path: Path) -> None:
    history = trainer.history
    env_states = [env.serialize_state() for env in trainer.envs]
    state = {
        "format": CHECKPOINT_FORMAT,
        "run": _format_run_id(trainer),
        "frames": trainer.total_frames,
        "parts": {key: component.state_dict() for key, component in _get_components(trainer).items()},
        "history": {
            "frames": history.frame_count,
            "episodes": history.episodes,
            "rollouts": history.rollouts,
            "heard": history.sound_statistics,
        },
        "sounds": torch.from_numpy(trainer.codebook.prototypes),
        "consoles": list(zip(env_states, trainer.episode_scores.tolist(), strict=True)),
    }
    write_checkpoint(path, state)


def restore_checkpoint(trainer: AgentTrainer, path: Path) -> None:
    """Raise InputError unless `path` is an earlier state of this run, so that no other is overwritten."""
    state = _read_validated_state(trainer, path)
    component_states = state["parts"]
    if state["format"] == 1:
        component_states["agent"] = migrate_keys(component_states["agent"], Agent.key_migrations)
    for key, component in _get_components(trainer).items():
        component.load_state_dict(component_states[key])
    history = state["history"]
    trainer.history = TrainingHistory(
        frame_count=history["frames"],
        episodes=history["episodes"],
        rollouts=history["rollouts"],
        sound_statistics=history["heard"],
    )
    trainer.codebook.prototypes = state["sounds"].numpy()
    # A longer run may have more environments than the checkpoint. The others start their first episode.
    for index, (env, (env_state, score)) in enumerate(zip(trainer.envs, state["consoles"], strict=False)):
        trainer.frame_stacks[index] = env.restore_state(*env_state)
        trainer.episode_scores[index] = score


def _read_validated_state(trainer: AgentTrainer, path: Path) -> dict[str, Any]:
    try:
        state = read_checkpoint(path)
        version = state["format"]
        run_id = state["run"]
        frame_count = min(state["frames"], state["history"]["frames"])
    except DamagedFileError as error:
        raise DamagedFileError(f"{error} Move or delete it to restart this run.") from error
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is not a Curiosity checkpoint; move it, or choose another path.") from error
    if version > CHECKPOINT_FORMAT:
        raise InputError(f"{path} has format {version}, from a newer avdemo; upgrade avdemo to resume it.")
    if run_id != _format_run_id(trainer):
        raise InputError(
            f"{path} belongs to another run ({run_id}), not to {_format_run_id(trainer)}; "
            "choose another checkpoint path."
        )
    if frame_count > trainer.total_frames:
        raise InputError(
            f"frames must be at least {frame_count:,} to resume {path}, got {trainer.total_frames:,}; "
            "raise it, or choose another checkpoint path."
        )
    return state


def _get_components(trainer: AgentTrainer) -> dict[str, Any]:
    """Return the objects that have a state dict, by checkpoint key. A random agent has no optimizers."""
    components = {
        "agent": trainer.agent,
        "scale": trainer.reward_normalizer,
        "policy": trainer.policy_optimizer,
        "curiosity": trainer.reward_optimizer,
    }
    return {key: component for key, component in components.items() if component is not None}


def _format_run_id(trainer: AgentTrainer) -> str:
    return f"{trainer.game}, {trainer.agent.reward}, seed {trainer.seed}"
