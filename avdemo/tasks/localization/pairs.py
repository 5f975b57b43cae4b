"""Training images with a known answer: the features of a source beside those of a silent object."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from avdemo.training.dataset import Example

HALF_SIDE = 10  # patches: the grid of each of two 4:3 videos side by side
MIN_CROP_FRACTION = 0.8
SPEED_LOG_SIGMA = 0.5  # of the random factor on a moving half's flow
MAX_STILL_SPEED_FRACTION = 0.1  # a real still object has noise, so exactly zero flow must not be the cue


class PairKind(Enum):
    frozen_copy = auto()  # only motion decides
    still_same_class = auto()
    moving_same_class = auto()  # both move, so the faster one must not win
    moving_distractor = auto()  # the source is still, and an object of another class moves


PAIR_KIND_PROBABILITIES = {
    PairKind.frozen_copy: 0.3,
    PairKind.still_same_class: 0.1,
    PairKind.moving_same_class: 0.2,
    PairKind.moving_distractor: 0.4,
}


class Grids(NamedTuple):
    patches: Tensor  # (..., h, w, D)
    flow: Tensor  # (..., channels, h, w)


def compose_pairs(examples: list[Example], rng: np.random.Generator) -> Grids:
    """Return a batch whose left halves are the examples. The head has no parameter that depends on the side.

    Examples have no labels, so the most similar audio query stands for the same class.
    """
    queries = torch.stack([example["query"] for example in examples])
    rankings = (queries @ queries.T).fill_diagonal_(-2).argsort(descending=True)[:, :-1].tolist()
    kinds = list(PAIR_KIND_PROBABILITIES)
    kind_indices = rng.choice(len(kinds), len(examples), p=list(PAIR_KIND_PROBABILITIES.values()))
    patches = []
    flows = []
    for example, ranking, kind_index in zip(examples, rankings, kind_indices, strict=True):
        kind = kinds[kind_index]
        if kind is PairKind.frozen_copy:
            other = {**example, "patches": example["other_patches"]}
        elif kind is PairKind.moving_distractor:
            other = examples[rng.choice(ranking[len(ranking) // 4 :])]
        else:
            other = examples[ranking[0]]
        source = _crop_half(example, rng, is_still=kind is PairKind.moving_distractor)
        silent = _crop_half(other, rng, is_still=kind in (PairKind.frozen_copy, PairKind.still_same_class))
        patches.append(torch.cat([source.patches, silent.patches], 1))
        flows.append(torch.cat([source.flow, silent.flow], 2))
    return Grids(torch.stack(patches), torch.stack(flows))


def _crop_half(example: Example, rng: np.random.Generator, is_still: bool) -> Grids:
    """Sample a random crop at HALF_SIDE patches a side, and scale its flow."""
    rows, columns = (_sample_crop_indices(size, rng) for size in example["flow"].shape[1:])
    speed_factor = rng.lognormal(0, SPEED_LOG_SIGMA)
    if is_still:
        speed_factor *= max(rng.uniform(-1, 1), 0) * MAX_STILL_SPEED_FRACTION
    flow = example["flow"][:, rows[:, None], columns]
    return Grids(example["patches"][rows[:, None], columns], (speed_factor * flow.sinh()).asinh())


def _sample_crop_indices(size: int, rng: np.random.Generator) -> Tensor:
    length = size * rng.uniform(MIN_CROP_FRACTION, 1)
    start = rng.uniform(0, size - length)
    return (start + length * (torch.arange(HALF_SIDE) + 0.5) / HALF_SIDE).long()
