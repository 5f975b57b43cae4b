"""Proximal policy optimization, for rewards that are computed after the rollout and non-episodic returns."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from avdemo.progress import check_cancelled
from avdemo.tasks.curiosity.networks import Policy

DISCOUNT = 0.99
GAE_LAMBDA = 0.95
CLIP_RANGE = 0.2
ENTROPY_WEIGHT = 0.01
VALUE_WEIGHT = 0.5
MAX_GRADIENT_NORM = 0.5
EPOCH_COUNT = 3
BATCH_SIZE = 256
LEARNING_RATE = 5e-4
RETURN_VARIANCE_MOMENTUM = 0.05


class PolicyRollout(NamedTuple):
    """T steps of E environments, with the outputs of the policy that collected them."""

    images: Tensor  # (at least T * E, ...) time-major
    actions: Tensor  # (T, E)
    log_probabilities: Tensor  # (T, E)
    values: Tensor  # (T + 1, E)


def compute_discounted_sums(values: Tensor, discount: float) -> Tensor:
    """Return the discounted sum from each step onward, for (steps, environments) `values`."""
    steps = torch.arange(len(values), device=values.device)
    return (discount ** (steps - steps[:, None]).clamp(min=0)).triu() @ values


def compute_advantages(rewards: Tensor, values: Tensor) -> Tensor:
    """Return generalized advantage estimates. `values` has one more step than `rewards`."""
    return compute_discounted_sums(rewards + DISCOUNT * values[1:] - values[:-1], DISCOUNT * GAE_LAMBDA)


def iter_minibatches(
    sample_count: int, batch_size: int, rng: np.random.Generator, device: torch.device
) -> Iterator[Tensor]:
    """Yield shuffled indices for EPOCH_COUNT epochs."""
    for _ in range(EPOCH_COUNT):
        permutation = torch.from_numpy(rng.permutation(sample_count)).to(device)
        for indices in permutation.tensor_split(max(1, sample_count // batch_size)):
            check_cancelled()
            yield indices


class RewardNormalizer(nn.Module):
    """Centers rewards, and divides them by the running standard deviation of the return.

    Returns are non-episodic, so a constant offset would only slow the learning of the values.
    """

    def __init__(self) -> None:
        super().__init__()
        self.variance = nn.Buffer(torch.zeros(()))

    def forward(self, rewards: Tensor) -> Tensor:
        centered_rewards = rewards - rewards.mean()
        batch_variance = compute_discounted_sums(centered_rewards, DISCOUNT).square().mean()
        self.variance.lerp_(batch_variance, RETURN_VARIANCE_MOMENTUM if self.variance else 1.0)
        return centered_rewards / (self.variance.sqrt() + 1e-6)


def update_policy(
    policy: Policy,
    optimizer: torch.optim.Optimizer,
    rollout: PolicyRollout,
    rewards: Tensor,
    rng: np.random.Generator,
) -> None:
    """Optimize the clipped objective on `rollout` and its (T, E) `rewards`."""
    actions = rollout.actions.flatten()
    old_log_probabilities = rollout.log_probabilities.flatten()
    advantages = compute_advantages(rewards, rollout.values).flatten()
    returns = advantages + rollout.values[:-1].flatten()
    advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
    for indices in iter_minibatches(len(advantages), BATCH_SIZE, rng, advantages.device):
        log_probabilities, values = policy(rollout.images[indices])
        ratios = (
            log_probabilities.gather(1, actions[indices, None])[:, 0] - old_log_probabilities[indices]
        ).exp()
        objective = torch.min(
            ratios * advantages[indices], ratios.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE) * advantages[indices]
        )
        entropy = -(log_probabilities.exp() * log_probabilities).sum(1)
        value_loss = VALUE_WEIGHT * (values - returns[indices]).square() / 2
        optimizer.zero_grad()
        (value_loss - objective - ENTROPY_WEIGHT * entropy).mean().backward()
        nn.utils.clip_grad_norm_(policy.parameters(), MAX_GRADIENT_NORM)
        optimizer.step()
