"""The stage runner: seeded and resumable optimization with early stopping on the validation loss."""

import copy
import json
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import trange

from avdemo.errors import DamagedFileError, InputError
from avdemo.training.artifacts import read_checkpoint, write_artifact, write_checkpoint

VALIDATION_COUNT = 30  # validations, each followed by a checkpoint, in a full stage
EARLY_STOPPING_PATIENCE = 12  # validations without improvement
VALIDATION_BATCHES = 40
WEIGHT_DECAY = 0.05
WORK_DIRECTORY_NAME = "work"  # under the output directory; holds checkpoints and examples
DEFAULT_STAGE_NAME = "main"
METRICS_FORMAT = 1
CPU = torch.device("cpu")

type LossFunction = Callable[[np.random.Generator], torch.Tensor]
"""Returns the loss of one batch, which it samples with the given generator and moves to the device."""

type StateDict = dict[str, torch.Tensor]

type StateDictMigration = Callable[[str, StateDict], StateDict]
"""Maps a stage's name and its module's saved state dict to one with current keys, in the same order."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TrainingStage:
    """The optimization of one module. `name` is part of the checkpoint's file name."""

    module: torch.nn.Module
    train_loss: LossFunction
    validation_loss: LossFunction
    steps: int
    learning_rate: float
    name: str = DEFAULT_STAGE_NAME
    max_gradient_norm: float = math.inf
    muon_parameters: Sequence[torch.Tensor] = ()  # in module order; optimized with Muon instead of AdamW
    keep_last: bool = False  # end on the last weights, instead of those with the lowest validation loss


@dataclass(frozen=True)
class StageReport:
    initial_loss: float  # on the validation set, as are the other losses
    selected_loss: float
    selected_step: int
    history: list[dict[str, float]]  # "step", "train_loss" and "validation_loss" at each validation

    def to_metadata(self) -> dict[str, float]:
        """The summary that a weights file stores."""
        return {"loss_before": self.initial_loss, "loss": self.selected_loss, "step": self.selected_step}


@dataclass(frozen=True)
class TrainingReport:
    model_type: str
    seed: int
    device: str
    stages: dict[str, StageReport] = field(default_factory=dict)

    def to_metadata(self) -> dict[str, dict[str, float]]:
        return {name: stage.to_metadata() for name, stage in self.stages.items()}

    def to_json(self) -> str:
        return json.dumps({"format": METRICS_FORMAT, **asdict(self)}, indent=2) + "\n"


def run_stages(
    model_type: str,
    stages: Iterable[TrainingStage],
    *,
    output_directory: Path,
    seed: int,
    data_fingerprint: object,
    device: torch.device = CPU,
    migrate_state_dict: StateDictMigration | None = None,
) -> TrainingReport:
    """Train each stage's module in place on `device`, and write `<model_type>-metrics.json`.

    `stages` is consumed lazily, so a generator can prepare a stage from the result of the previous one.
    A checkpoint is resumed if its steps, learning rate, seed and `data_fingerprint` (built-in types that
    identify the examples) are unchanged. `migrate_state_dict` is applied if its keys are not the module's.
    """
    report = TrainingReport(str(model_type), seed, str(device))
    for stage in stages:
        suffix = "" if stage.name == DEFAULT_STAGE_NAME else f"-{stage.name}"
        checkpoint_path = output_directory / WORK_DIRECTORY_NAME / f"{model_type}{suffix}.checkpoint"
        stage.module.to(device)
        trainer = _StageTrainer(stage, seed, data_fingerprint, checkpoint_path)
        report.stages[str(stage.name)] = trainer.run_stage(migrate_state_dict)
        del stage, trainer  # release this stage's data before the generator loads the next stage's
        write_artifact(output_directory / f"{model_type}-metrics.json", report.to_json().encode())
    return report


class _StageTrainer:
    """The string keys of `state` are the checkpoint format, which existing checkpoints depend on."""

    def __init__(self, stage: TrainingStage, seed: int, data_fingerprint: object, checkpoint_path: Path):
        self.stage = stage
        self.seed = seed
        self.checkpoint_path = checkpoint_path
        self.optimizers = _build_optimizers(stage)
        self.run_settings = {
            "steps": stage.steps,
            "learning_rate": stage.learning_rate,
            "seed": seed,
            "data": data_fingerprint,
        }

    def run_stage(self, migrate_state_dict: StateDictMigration | None) -> StageReport:
        stage = self.stage
        state = self._resume_state(migrate_state_dict) or self._create_state()
        best_report = state["report"]
        interval = max(1, stage.steps // VALIDATION_COUNT)
        for step in trange(state["step"] + 1, stage.steps + 1, desc=self.checkpoint_path.stem, disable=None):
            if step > best_report["step"] + EARLY_STOPPING_PATIENCE * interval:
                break
            train_loss = self._run_step(step)
            if step % interval == 0 or (stage.keep_last and step == stage.steps):
                loss = _compute_validation_loss(stage)
                state["history"].append({"step": step, "train_loss": train_loss, "validation_loss": loss})
                if loss < best_report["loss"] or stage.keep_last:
                    best_report.update(loss=loss, step=step)
                    state["best"] = copy.deepcopy(stage.module.state_dict())
                state.update(step=step, network=stage.module.state_dict())
                state.update({name: optimizer.state_dict() for name, optimizer in self.optimizers.items()})
                write_checkpoint(self.checkpoint_path, state)
        stage.module.load_state_dict(state["best"])
        return StageReport(
            best_report["loss_before"], best_report["loss"], best_report["step"], state["history"]
        )

    def _run_step(self, step: int) -> float:
        stage = self.stage
        stage.module.zero_grad()
        loss = stage.train_loss(np.random.default_rng([self.seed, step]))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(stage.module.parameters(), stage.max_gradient_norm)
        for optimizer in self.optimizers.values():
            optimizer.param_groups[0]["lr"] = stage.learning_rate * math.cos(step / stage.steps * 1.5) ** 2
            optimizer.step()
        return loss.item()

    def _create_state(self) -> dict[str, Any]:
        """The initial weights are the first candidate, so training cannot raise the validation loss."""
        loss = _compute_validation_loss(self.stage)
        return {
            "run": self.run_settings,
            "step": 0,
            "report": {"loss_before": loss, "loss": loss, "step": 0},
            "history": [],
            "best": copy.deepcopy(self.stage.module.state_dict()),
        }

    def _resume_state(self, migrate_state_dict: StateDictMigration | None) -> dict[str, Any] | None:
        if not self.checkpoint_path.is_file():
            return None
        try:
            state = read_checkpoint(self.checkpoint_path)
        except DamagedFileError as error:
            logger.warning("%s Restarting this stage from step 0.", error)
            return None
        if state.get("run") != self.run_settings:
            return None
        module = self.stage.module
        if migrate_state_dict and state["network"].keys() != module.state_dict().keys():
            for key in "network", "best":
                state[key] = migrate_state_dict(self.stage.name, state[key])
        try:
            module.load_state_dict(state["network"])
        except RuntimeError as error:
            raise InputError(
                f"{self.checkpoint_path} does not match the model; delete it to restart this stage. {error}"
            ) from error
        for name, optimizer in self.optimizers.items():
            _load_optimizer_state(optimizer, state[name], module, list(state["network"]))
        state.setdefault("history", [])
        return state


def _build_optimizers(stage: TrainingStage) -> dict[str, torch.optim.Optimizer]:
    """The optimizers, by their keys in a checkpoint."""
    muon_parameters = set(stage.muon_parameters)
    adamw_parameters = [
        parameter for parameter in stage.module.parameters() if parameter not in muon_parameters
    ]
    settings: dict[str, Any] = {"lr": stage.learning_rate, "weight_decay": WEIGHT_DECAY}
    optimizers: dict[str, torch.optim.Optimizer] = {
        "optimizer": torch.optim.AdamW([{"params": adamw_parameters}], **settings)
    }
    if muon_parameters:
        optimizers["muon"] = torch.optim.Muon(
            stage.muon_parameters, **settings, adjust_lr_fn="match_rms_adamw"
        )
    return optimizers


def _load_optimizer_state(
    optimizer: torch.optim.Optimizer, state: dict[str, Any], module: torch.nn.Module, saved_keys: list[str]
) -> None:
    """Match state to parameters by name, since the saved indices change if attributes are reordered."""
    names_by_parameter = {parameter: name for name, parameter in module.named_parameters()}
    names = [names_by_parameter[parameter] for parameter in optimizer.param_groups[0]["params"]]
    saved_names = [key for key in saved_keys if key in names]
    state["param_groups"][0]["params"] = [saved_names.index(name) for name in names]
    optimizer.load_state_dict(state)


@torch.no_grad()
def _compute_validation_loss(stage: TrainingStage) -> float:
    rng = np.random.default_rng(0)
    return sum(stage.validation_loss(rng).item() for _ in range(VALIDATION_BATCHES)) / VALIDATION_BATCHES
