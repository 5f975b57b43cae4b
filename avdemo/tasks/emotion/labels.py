"""The seven emotion labels, and their aliases in datasets."""

import numpy as np

from avdemo.core.signal import smoothstep

LABELS = ("anger", "disgust", "fear", "happiness", "sadness", "surprise", "neutral")
LABEL_ADJECTIVES = ("angry", "disgusted", "fearful", "happy", "sad", "surprised", "neutral")
NEUTRAL_INDEX = LABELS.index("neutral")
NEGATIVE_LABELS = ("anger", "disgust", "fear", "sadness")
# Labels of well-known datasets that correspond to none of LABELS.
IGNORED_LABELS = frozenset(["anticipation", "boredom", "calm", "contempt", "relaxation", "tension", "trust"])
MAX_SENTIMENT = 3.0  # a rating is from -3 to 3, as in CMU-MOSI
MIN_POLAR_SENTIMENT = 1.0  # magnitude from which a rating is not neutral
SENTIMENT_RAMP = (0.4, 1.8)  # magnitudes at which a rating's target is all neutral, and not at all
# A negative opinion is seldom fear.
NEGATIVE_SENTIMENT_WEIGHTS = {"anger": 0.3, "disgust": 0.45, "sadness": 0.25}

_LABELS_BY_ALIAS: dict[str, tuple[str, ...]] = {
    **{label: (label,) for label in LABELS},
    **{adjective: (label,) for label, adjective in zip(LABELS, LABEL_ADJECTIVES, strict=True)},
    **dict.fromkeys(["joy", "excited"], ("happiness",)),
    **dict.fromkeys(["afraid", "scared"], ("fear",)),
    "positive": ("happiness", "neutral"),  # a scene of positive valence, such as a lake, may be neutral
    "negative": NEGATIVE_LABELS,
}


def get_target_distribution(name: str) -> np.ndarray | None:
    """Return the (7,) probabilities of LABELS for a label or alias, or None if `name` is neither."""
    if name not in _LABELS_BY_ALIAS:
        return None
    labels = _LABELS_BY_ALIAS[name]
    return np.isin(LABELS, labels).astype(np.float32) / len(labels)


def get_sentiment_distribution(sentiment: float) -> np.ndarray:
    """Return the (7,) probabilities of LABELS that stand for a sentiment rating."""
    strength = smoothstep(np.abs(sentiment), *SENTIMENT_RAMP)
    weights = {"happiness": 1.0} if sentiment > 0 else NEGATIVE_SENTIMENT_WEIGHTS
    distribution = np.array([strength * weights.get(label, 0) for label in LABELS], np.float32)
    distribution[NEUTRAL_INDEX] = 1 - strength
    return distribution


def matches_sentiment(label: str, sentiment: float) -> bool:
    """Whether an emotion has the rating's sign, or "neutral" has a weak rating. Surprise has no sign."""
    if label == "neutral":
        return abs(sentiment) < MIN_POLAR_SENTIMENT
    return (label == "happiness" and sentiment > 0) or (label in NEGATIVE_LABELS and sentiment < 0)
