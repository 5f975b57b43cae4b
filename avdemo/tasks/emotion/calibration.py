"""Calibrates a trained network's probabilities, and fits the threshold from which a label is confident."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avdemo.tasks.emotion.composition import ScoredExample, VideoSampler
from avdemo.tasks.emotion.model import Cten
from avdemo.training.linear_models import minimize_lbfgs

CALIBRATION_VIDEO_COUNT = 4000
TARGET_PRECISION = 0.85  # of confident predictions
CANDIDATE_THRESHOLDS = np.arange(60, 96) / 100
MIN_THRESHOLD_EXAMPLES = 200  # fewer cannot estimate a precision
MIN_CONFIDENT_EXAMPLES = 30  # of labelled or of rated files, for their own precision to count


def calibrate_logits(network: Cten, sampler: VideoSampler, device: torch.device) -> None:
    """Refit the scale and bias on unaugmented videos: erasing and speaker bias cause underconfidence."""
    videos, targets = sampler.sample_batch(CALIBRATION_VIDEO_COUNT, np.random.default_rng(0))
    targets = targets.to(device)
    with torch.no_grad():
        raw_logits = (network(videos.to_device(device)).logits - network.logit_bias) / network.logit_scale
    parameters = [network.logit_scale, network.logit_bias]
    initial_values = [parameter.detach().clone() for parameter in parameters]

    def compute_loss() -> Tensor:
        pairs = zip(parameters, initial_values, strict=True)
        penalty = sum((parameter - initial_value).square().sum() for parameter, initial_value in pairs)
        logits = network.logit_scale * raw_logits + network.logit_bias
        return F.cross_entropy(logits, targets) + penalty / len(sampler.examples)

    minimize_lbfgs(compute_loss, parameters, max_iterations=20)


@torch.no_grad()
def fit_confidence_threshold(network: Cten, examples: list[ScoredExample]) -> float | None:
    """Return the lowest threshold that reaches TARGET_PRECISION, or None with too few labelled files.

    It must do so on the labelled and on the rated files, so that actors cannot compensate for unacted speech.
    """
    examples = [example for example in examples if example.item.is_gradable and not example.item.is_text_only]
    if len(examples) < MIN_THRESHOLD_EXAMPLES:
        return None
    device = network.logit_bias.device
    outputs = [network.predict_probabilities(example.scores.to_device(device)) for example in examples]
    confidences, predictions = torch.stack(outputs).cpu().max(1)
    is_correct = np.array(
        [
            example.item.accepts_label(index)
            for example, index in zip(examples, predictions.tolist(), strict=True)
        ]
    )
    is_rated = np.array([example.item.sentiment is not None for example in examples])
    return select_threshold(confidences.numpy(), is_correct, is_rated)


def select_threshold(confidences: np.ndarray, is_correct: np.ndarray, is_rated: np.ndarray) -> float:
    """All arguments have a value for each prediction. If no candidate suffices, it returns the highest."""
    for threshold in CANDIDATE_THRESHOLDS:
        is_confident = confidences >= threshold
        masks = [is_confident & is_rated, is_confident & ~is_rated]
        masks = [is_confident, *(mask for mask in masks if mask.sum() >= MIN_CONFIDENT_EXAMPLES)]
        if all(is_correct[mask].sum() >= TARGET_PRECISION * mask.sum() for mask in masks):
            break
    return float(threshold)
