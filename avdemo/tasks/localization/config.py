"""The settings that are saved with a localizer's weights."""

from dataclasses import dataclass, field
from typing import Any

from avdemo.models.pretrained import ModelConfig

ARCHITECTURE_VERSION = 2  # of newly trained weights
EARLIER_PRESENCE_WEIGHTS = {"log_ratio": 1.3, "frame_sync": 1.0}
# The thresholds in which weights of that version differ from the defaults.
TRAINED_FIELDS: dict[str, Any] = {
    "region_evidence_weight": 0.4,
    "border_prior_weight": 0.1,
    "refinement_weight": 0.45,
    "weak_class_threshold": 0.08,
    "second_source_threshold": 0.32,
    "presence_weights": {
        "bias": -1.25,
        "is_unknown": -0.43,
        "is_voice": 1.0,
        "background_music": -3.0,
        "log_ratio": 1.28,
        "lacks_sync": 0.38,
        "region_sync": 7.24,
        "frame_sync": 1.0,
    },
}


@dataclass(frozen=True, kw_only=True)
class LocalizerConfig(ModelConfig):
    """Chosen on validation clips. The defaults turn off the cues that earlier releases' weights lack."""

    # From a prompt's cosines to logits. The pooled embedding describes little but the main subject, so a
    # larger scale for it would hide a second source.
    frame_logit_scale: float = 15.0
    patch_logit_scale: float = 25.0
    # The logit scale of a small region's cosines, and the regions' fraction of a prompt's probability.
    region_logit_scale: float = 60.0
    region_evidence_weight: float = 0.0
    visual_evidence_weight: float = 0.75  # how far the image decides between classes that sound alike
    presence_logit_scale: float = 1.3  # from a log likelihood ratio to the logit of being recognized
    prompt_logit_penalty: float = 0.9  # a text prompt is one hypothesis, where a sound spreads over several
    texture_weight: float = 0.1  # score of a region that is not blank
    min_score_range: float = 0.05  # a flatter map is not rescaled into a peak
    border_prior_weight: float = 0.0  # penalty of a patch that resembles the frame's border
    # How far the prompts that describe a source's region replace its query, and their logit scale.
    refinement_weight: float = 0.0
    refinement_logit_scale: float = 30.0
    # A class is a source once its confidence times its probability of being in view reaches this.
    weak_class_threshold: float = 1.0
    # Beside a source in view, another needs this confidence times its odds of being in view instead.
    second_source_threshold: float = 30.0
    # Strong audio-motion correlation marks a source of unknown appearance. These are the correlation from
    # which it counts and its weight: in a cell's score, and as a cue of being in view.
    sync_score_threshold: float = 0.5
    sync_score_weight: float = 0.8
    sync_presence_threshold: float = 0.55
    sync_presence_weight: float = 20.0
    # The logistic model of being in view, by the cue names of presence.py. tools/fit_presence.py fits it.
    presence_weights: dict[str, float] = field(default_factory=EARLIER_PRESENCE_WEIGHTS.copy)
    # Not a threshold. Version 1 has `SpatialFlowAttention`, and no synchrony model in LVS.
    architecture_version: int = 1
