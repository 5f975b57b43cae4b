"""Deterministic negative sampling for the evaluators."""

from collections.abc import Sequence

import numpy as np


def sample_negatives(labels: Sequence[str], count: int) -> list[list[int]]:
    """Return, for each item, the indices of up to `count` other items with a different label.

    An item whose label is empty may get any other item. The result depends only on the arguments.
    """
    order = np.random.default_rng(0).permutation(len(labels)).tolist()
    candidates = {index: order[position + 1 :] + order[:position] for position, index in enumerate(order)}
    return [
        [candidate for candidate in candidates[index] if not label or labels[candidate] != label][:count]
        for index, label in enumerate(labels)
    ]
