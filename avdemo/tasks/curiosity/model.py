"""`Agent`: a policy and its intrinsic reward model. A random agent has neither."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from avdemo.core.choices import ChoiceEnum
from avdemo.models.pretrained import ModelConfig, PretrainedModel
from avdemo.tasks.curiosity.intrinsic_rewards import Discriminator, ForwardModel, RewardModel
from avdemo.tasks.curiosity.networks import Policy
from avdemo.weights import save_weights


class Reward(ChoiceEnum):
    """The intrinsic reward that an agent trains on."""

    she = "she"
    icm = "icm"
    random = "random"

    @property
    def label(self) -> str:
        return {"she": "See Hear Explore", "icm": "Future prediction", "random": "Random play"}[self]


class ActionSample(NamedTuple):
    """(N,) arrays."""

    actions: np.ndarray
    log_probabilities: np.ndarray  # of those actions
    values: np.ndarray


@dataclass(frozen=True, kw_only=True)
class AgentConfig(ModelConfig):
    reward: str
    action_count: int

    @classmethod
    def from_format_1_header(cls, header: Mapping[str, Any]) -> Self:
        return cls(reward=header["reward"], action_count=header["actions"])


class Agent(PretrainedModel[AgentConfig]):
    """An ICM agent has its forward model only in training: weights files omit it."""

    model_type = "agent"
    config_type = AgentConfig
    key_migrations: ClassVar[Mapping[str, str]] = {
        "policy.body": "policy.backbone",
        "policy.choice": "policy.action_head",
        "policy.value": "policy.value_head",
        "curiosity.standard": "reward_model.feature_norm",
        "curiosity.picture": "reward_model.visual_projection",
        "curiosity.sound": "reward_model.audio_projection",
        "curiosity.judge": "reward_model.logit_head",
        "curiosity.first": "reward_model.input_layer",
        "curiosity.blocks": "reward_model.blocks",
        "curiosity.last": "reward_model.output_layer",
    }

    def __init__(self, config: AgentConfig) -> None:
        super().__init__(config)
        self.reward = Reward(config.reward)
        self.policy = None if self.reward is Reward.random else Policy(config.action_count)
        self.reward_model: RewardModel | None = None
        if self.reward is Reward.she:
            self.reward_model = Discriminator(config.action_count)

    @classmethod
    def create_untrained(cls, reward: Reward, action_count: int) -> Self:
        agent = cls(AgentConfig(reward=reward, action_count=action_count))
        if reward is Reward.icm:
            agent.reward_model = ForwardModel(action_count)
        return agent

    def export_weights(self, path: Path, metadata: Mapping[str, Any]) -> None:
        """Write what playing needs, for `Runtime.load_model`. Unlike `save`, it needs no encoders."""
        prefixes = ("policy.", "reward_model.") if self.reward is Reward.she else ("policy.",)
        tensors = {name: tensor for name, tensor in self.state_dict().items() if name.startswith(prefixes)}
        config = {"reward": self.reward, "action_count": self.config.action_count}
        save_weights(path, tensors, {**metadata, "kind": self.model_type, "encoders": {}, "config": config})

    @torch.no_grad()
    def sample_actions(self, images: Tensor, rng: np.random.Generator) -> ActionSample:
        """Sample one action for each image, by the Gumbel-max trick."""
        outputs = np.zeros((len(images), self.config.action_count + 1), np.float32)
        if self.policy:
            outputs = torch.column_stack(self.policy(images)).cpu().numpy()  # one transfer from the device
        log_probabilities = outputs[:, :-1]
        actions = (log_probabilities + rng.gumbel(size=log_probabilities.shape)).argmax(1)
        return ActionSample(actions, log_probabilities[np.arange(len(actions)), actions], outputs[:, -1])
