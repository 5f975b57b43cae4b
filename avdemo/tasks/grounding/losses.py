"""The losses of Moment-DETR and EaTR, with the papers' weights."""

from collections.abc import Sequence

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from avdemo.tasks.grounding.layers import convert_to_center_width, convert_to_start_end
from avdemo.tasks.grounding.model import BACKGROUND_WEIGHT, GroundingOutput
from avdemo.tasks.grounding.window_features import get_step_centers

L1_WEIGHT = 10
CLASS_WEIGHT = 4
EVENT_WEIGHT = 3
RATING_WEIGHT = 8
SALIENCY_MARGIN = 0.2

type TargetSpans = Sequence[np.ndarray]  # per example, (n, 2) starts and ends in fractions of its window


def compute_grounding_loss(output: GroundingOutput, moments: TargetSpans, events: TargetSpans) -> Tensor:
    loss = _compute_saliency_loss(output.saliency, moments)
    for spans, logits in zip(output.spans, output.logits, strict=True):
        span_loss, labels = _match_spans(spans, moments, CLASS_WEIGHT * logits.detach().sigmoid())
        weights = labels + BACKGROUND_WEIGHT * (1 - labels)
        loss = loss + span_loss + CLASS_WEIGHT * F.binary_cross_entropy_with_logits(logits, labels, weights)
    if output.anchors is not None:
        event_loss, _ = _match_spans(output.anchors, events, torch.zeros_like(output.anchors[..., 0]))
        loss = loss + EVENT_WEIGHT * event_loss
    return loss


def compute_rating_loss(saliency: Tensor, ratings: Sequence[np.ndarray]) -> Tensor:
    """Treat the saliency as the logit of each step's rating from 0 to 1. It teaches every step at once."""
    targets = torch.tensor(np.array(ratings)).to(saliency)
    return RATING_WEIGHT * F.binary_cross_entropy_with_logits(saliency, targets)


def compute_generalized_iou(spans: Tensor, other_spans: Tensor) -> Tensor:
    """Return the GIoU of (start, end) pairs: in one dimension, their signed overlap divided by their hull."""
    minima = torch.minimum(spans, other_spans)
    maxima = torch.maximum(spans, other_spans)
    return (minima[..., 1] - maxima[..., 0]) / (maxima[..., 1] - minima[..., 0]).clamp(min=1e-6)


def _match_spans(spans: Tensor, targets: TargetSpans, class_scores: Tensor) -> tuple[Tensor, Tensor]:
    """Hungarian matching. Return the mean loss of the pairs, and (B, queries) ones for the matched spans."""
    padded = torch.nn.utils.rnn.pad_sequence(
        [torch.tensor(target).float() for target in targets], batch_first=True
    ).to(spans.device)
    center_width_targets = convert_to_center_width(padded)
    distances = (spans[:, :, None] - center_width_targets[:, None]).abs().sum(-1)
    gious = compute_generalized_iou(convert_to_start_end(spans)[:, :, None], padded[:, None])
    costs = (L1_WEIGHT * distances - gious - class_scores[..., None]).detach().cpu().numpy()
    assignments = np.zeros_like(costs)
    for index, target in enumerate(targets):
        assignments[index][scipy.optimize.linear_sum_assignment(costs[index, :, : len(target)])] = 1
    pair_mask = spans.new_tensor(assignments)
    pair_losses = (L1_WEIGHT * distances / 2 + 1 - gious) * pair_mask
    return pair_losses.sum() / pair_mask.sum().clamp(min=1), pair_mask.sum(-1)


def _compute_saliency_loss(saliency: Tensor, moments: TargetSpans) -> Tensor:
    """The mean hinge loss over every pair of a step inside a moment and a step outside."""
    centers = get_step_centers(saliency.shape[1])
    masks = [((spans[:, :1] <= centers) & (spans[:, 1:] > centers)).any(0) for spans in moments]
    is_inside = torch.tensor(np.array(masks), device=saliency.device)
    pair_mask = is_inside[:, :, None] & ~is_inside[:, None]
    hinge_losses = (SALIENCY_MARGIN + saliency[:, None] - saliency[:, :, None]).relu()
    return (hinge_losses * pair_mask).sum() / pair_mask.sum().clamp(min=1)
