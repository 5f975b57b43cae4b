from types import SimpleNamespace
from unittest.mock import patch

from hypothesis import example, given
from hypothesis import strategies as st

from avdemo.tasks.emotion.model import EmotionConfig
from avdemo.tasks.emotion.result import Emotion


@given(st.floats(0.5, 1), st.integers(60, 95))
@example(0.597, 60)
def test_the_rounded_percentage_agrees_with_the_confident_flag(probability, threshold_percent):
    model = SimpleNamespace(config=EmotionConfig(confidence_threshold=threshold_percent / 100))
    with patch.object(Emotion, "probabilities", {"anger": probability, "fear": 1 - probability}):
        result = Emotion(clip=None, senses=(), erased=frozenset(), made_with={}, _scores=None, _model=model)
        assert result.confident == (round(100 * result.displayed_probabilities["anger"]) >= threshold_percent)
