"""Small signal-processing functions: smoothstep, Viterbi decoding and run lengths."""

import numpy as np


def smoothstep(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return 0 up to `low`, 1 from `high`, and a cubic Hermite interpolation between them."""
    fraction = ((values - low) / (high - low)).clip(0, 1)
    return fraction**2 * (3 - 2 * fraction)


def decode_viterbi(scores: np.ndarray, switch_costs: np.ndarray) -> list[int]:
    """Return the best state for each row of (T, K) `scores`. A switch after row t costs `switch_costs[t]`."""
    totals = scores[0]
    backpointers = []
    for row, cost in zip(scores[1:], switch_costs, strict=True):
        keeps_state = totals >= totals.max() - cost
        backpointers.append((keeps_state, int(totals.argmax())))
        totals = np.where(keeps_state, totals, totals.max() - cost) + row
    path = [int(totals.argmax())]
    for keeps_state, best_state in reversed(backpointers):
        path.append(path[-1] if keeps_state[path[-1]] else best_state)
    return path[::-1]


def decode_binary_path(gains: np.ndarray, switch_costs: np.ndarray) -> np.ndarray:
    """Return the (T,) mask that maximizes the sum of its `gains` minus the cost of each switch."""
    return np.array(decode_viterbi(np.column_stack([np.zeros(len(gains)), gains]), switch_costs), bool)


def find_runs(mask: np.ndarray) -> list[slice]:
    """Return each maximal run of True values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2)]
