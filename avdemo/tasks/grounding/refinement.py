"""Coarse to fine: the parts of a video whose motion crops are worth encoding, given its keyframes' scores."""

import math
from collections.abc import Sequence

import numpy as np

from avdemo.features.sparse_video import CHUNK_SECONDS
from avdemo.tasks.grounding.moment import Span
from avdemo.tasks.grounding.proposals import CUT_STRENGTH, QuerySimilarity, Region
from avdemo.tasks.grounding.window_features import MAX_WHOLE_CLIP_SECONDS

MAX_REFINED_SECONDS = 60.0  # for one query, which bounds its cost at any length
MIN_SHOT_SECONDS = 25.0  # a shorter shot of a longer clip is a precise enough answer
MIN_SHOT_FRACTION = 0.5  # of a short clip, from which all of the clip is refined
CONTEXT_SECONDS = 5.0
MAX_VERIFIED_KEYFRAMES = 2


def select_borderline_keyframes(similarity: QuerySimilarity) -> list[int]:
    """Return the keyframes nearest to a match, if the best is too near to the threshold to decide."""
    margins = similarity.scene_similarity - similarity.threshold
    is_borderline = np.abs(margins) < similarity.config.borderline_margin
    if not is_borderline[margins.argmax()]:
        return []
    return [index for index in np.argsort(-margins)[:MAX_VERIFIED_KEYFRAMES].tolist() if is_borderline[index]]


def select_excerpts(similarity: QuerySimilarity, regions: Sequence[Region]) -> list[Span]:
    """Return disjoint spans around the best candidates that lie in long shots, where no cut bounds an action.

    Without `regions`, the best keyframe is a candidate if it is at least borderline.
    """
    edges = similarity.edges
    candidates = [region[:2] for region in regions]
    best_index = int(similarity.scene_similarity.argmax())
    margin = similarity.scene_similarity[best_index] - similarity.threshold
    if not regions and margin > -similarity.config.borderline_margin:
        candidates = [(edges.item(best_index), edges.item(best_index + 1))]
    shot_edges = edges[np.r_[True, similarity.edge_strengths >= CUT_STRENGTH, True]]
    duration = edges[-1] - edges[0]
    excerpts: list[Span] = []
    for start, end in candidates:
        shot_index = np.diff(shot_edges.clip(start, end)).argmax()
        shot_start, shot_end = shot_edges[shot_index : shot_index + 2].tolist()
        if duration <= MAX_WHOLE_CLIP_SECONDS and shot_end - shot_start >= MIN_SHOT_FRACTION * duration:
            return [(edges.item(0), edges.item(-1))]
        if shot_end - shot_start < MIN_SHOT_SECONDS:
            continue
        # On the grid of the chunks, so that other queries find the same crops in the cache.
        grid_start = math.floor((start - CONTEXT_SECONDS) / CHUNK_SECONDS) * CHUNK_SECONDS
        grid_end = math.ceil((end + CONTEXT_SECONDS) / CHUNK_SECONDS) * CHUNK_SECONDS
        excerpt = (float(min(max(grid_start, shot_start), start)), float(max(min(grid_end, shot_end), end)))
        is_disjoint = all(excerpt[1] <= other[0] or other[1] <= excerpt[0] for other in excerpts)
        splits_region = any(region.start < time < region.end for region in regions for time in excerpt)
        if is_disjoint and not splits_region and np.diff([*excerpts, excerpt]).sum() <= MAX_REFINED_SECONDS:
            excerpts.append(excerpt)
    return excerpts
