"""The two intrinsic reward models: an audio-visual discriminator, and a forward dynamics model."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.tasks.curiosity.audio_features import BAND_COUNT
from avdemo.tasks.curiosity.networks import FEATURE_DIM, LEAKY_RELU_SLOPE

DISCRIMINATOR_HIDDEN_DIM = 160
FORWARD_MODEL_HIDDEN_DIM = 256
FORWARD_MODEL_BLOCK_COUNT = 4
PROBABILITY_EPSILON = 1e-4  # bounds the discriminator's reward


class Transitions(NamedTuple):
    features: Tensor  # (N, FEATURE_DIM) from the random encoder, before the action
    actions: Tensor  # (N, actions) one-hot
    next_features: Tensor
    spectra: Tensor  # (N, BAND_COUNT)

    @classmethod
    def from_rollout(cls, features: Tensor, actions: Tensor, action_count: int, spectra: np.ndarray) -> Self:
        """`actions` is (steps, environments). The others are time-major, and `features` has an extra step."""
        env_count = actions.shape[1]
        return cls(
            features[:-env_count],
            F.one_hot(actions.flatten(), action_count).float(),
            features[env_count:],
            torch.from_numpy(spectra).to(actions.device),
        )

    def select_rows(self, indices: Tensor) -> "Transitions":
        return Transitions(*(field[indices] for field in self))


class RewardModel(nn.Module, ABC):
    def __init__(self) -> None:
        super().__init__()
        self.feature_norm = nn.BatchNorm1d(FEATURE_DIM, momentum=None, affine=False).eval()

    def update_statistics(self, transitions: Transitions) -> None:
        """Update the running mean and variance that standardize the features."""
        self.feature_norm.train()(transitions.next_features)
        self.feature_norm.eval()

    @abstractmethod
    def compute_rewards(self, transitions: Transitions) -> Tensor:
        """Return (N,) non-negative rewards."""

    @abstractmethod
    def compute_loss(self, transitions: Transitions) -> Tensor:
        """Return the mean loss of shuffled `transitions`."""


class Discriminator(RewardModel):
    """See, Hear, Explore: the reward is high if a true audio-visual pair is classified as mismatched."""

    def __init__(self, action_count: int) -> None:
        super().__init__()
        hidden_dim = DISCRIMINATOR_HIDDEN_DIM
        self.visual_projection = nn.Linear(FEATURE_DIM + action_count, hidden_dim)
        self.audio_projection = nn.Linear(BAND_COUNT, hidden_dim)
        self.logit_head = nn.Sequential(
            nn.LeakyReLU(LEAKY_RELU_SLOPE),
            nn.Linear(hidden_dim, hidden_dim // 2),
            nn.LeakyReLU(LEAKY_RELU_SLOPE),
            nn.Linear(hidden_dim // 2, 1),
        )

    def forward(self, transitions: Transitions) -> Tensor:
        """Return the logit that each spectrum belongs to its frame and action."""
        visual_inputs = torch.cat([self.feature_norm(transitions.next_features), transitions.actions], 1)
        visual_states = self.visual_projection(visual_inputs)
        audio_states = self.audio_projection(_compress_spectra(transitions.spectra))
        # With the product term, pairs are learned in far fewer steps.
        return self.logit_head(visual_states + audio_states + visual_states * audio_states)[:, 0]

    def compute_rewards(self, transitions: Transitions) -> Tensor:
        return -self(transitions).sigmoid().clamp(PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON).log()

    def compute_loss(self, transitions: Transitions) -> Tensor:
        negatives = transitions._replace(spectra=transitions.spectra.roll(1, 0))
        # Negatives are weighted by audio distance, since replacing silence with silence makes no mismatch.
        distances = (_compress_spectra(transitions.spectra) - _compress_spectra(negatives.spectra)).norm(
            dim=1
        )
        weights = distances / distances.mean().clamp(min=1e-6)
        return (F.softplus(-self(transitions)) + weights * F.softplus(self(negatives))).mean() / 2


class ForwardModel(RewardModel):
    """Future prediction (ICM): the reward is the squared error of the predicted next features."""

    def __init__(self, action_count: int) -> None:
        super().__init__()
        hidden_dim = FORWARD_MODEL_HIDDEN_DIM
        self.input_layer = nn.Linear(FEATURE_DIM + action_count, hidden_dim)
        self.blocks = nn.ModuleList(
            nn.Linear(hidden_dim + action_count, hidden_dim) for _ in range(FORWARD_MODEL_BLOCK_COUNT)
        )
        self.output_layer = nn.Linear(hidden_dim + action_count, FEATURE_DIM)

    def compute_rewards(self, transitions: Transitions) -> Tensor:
        def append_actions(states: Tensor) -> Tensor:
            return torch.cat([states, transitions.actions], 1)

        states = self.input_layer(append_actions(self.feature_norm(transitions.features)))
        for block in self.blocks:
            states = states + F.leaky_relu(block(append_actions(states)), LEAKY_RELU_SLOPE)
        predictions = self.output_layer(append_actions(states))
        return (predictions - self.feature_norm(transitions.next_features)).square().mean(1)

    def compute_loss(self, transitions: Transitions) -> Tensor:
        return self.compute_rewards(transitions).mean()


def _compress_spectra(spectra: Tensor) -> Tensor:
    return (spectra / 8).log1p()
