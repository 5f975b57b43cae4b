import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo.core.signal import decode_viterbi

STEP_COUNT = 5
STATE_COUNT = 3


@given(st.integers(0, 999), st.floats(0, 3))
def test_viterbi_path_matches_exhaustive_search(seed, switch_cost):
    scores = np.random.default_rng(seed).normal(size=(STEP_COUNT, STATE_COUNT))

    def score_path(path):
        return scores[range(STEP_COUNT), list(path)].sum() - switch_cost * np.count_nonzero(np.diff(path))

    best_score = max(map(score_path, np.ndindex(*[STATE_COUNT] * STEP_COUNT)))
    path = decode_viterbi(scores, np.full(STEP_COUNT - 1, switch_cost))
    assert score_path(path) == pytest.approx(best_score)
