"""`find_moments`: the spans of a clip that match a sentence, in each requested modality."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from avdemo.core.validation import validate_arguments
from avdemo.media import Clip, require_clip
from avdemo.progress import Progress, ignore_progress, scale_progress
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.grounding.model import Method
from avdemo.tasks.grounding.moment import Modality
from avdemo.tasks.grounding.result import Moments
from avdemo.tasks.grounding.search import MomentSearch
from avdemo.weights import WeightsSource

DEFAULT_MODALITIES = (Modality.picture, Modality.sound)
PROGRESS_WEIGHTS = {Modality.picture: 1, Modality.sound: 1, Modality.speech: 3}  # approximate relative cost
SPEAKERS_PROGRESS_WEIGHT = 1


@validate_arguments
def find_moments(
    clip: Clip,
    query: str,
    *,
    senses: Iterable[Modality | str] | str = DEFAULT_MODALITIES,
    method: Method | str | None = None,
    close_ups: bool | None = None,
    speakers: bool | None = None,
    weights: WeightsSource = None,
    projection: WeightsSource = None,
    progress: Progress = ignore_progress,
    runtime: Runtime | None = None,
) -> Moments:
    """Find every span of a clip that matches a sentence.

    Args:
        clip: A video or an audio file, from `load`.
        query: Up to 200 characters in any language, though sounds are named in English. An English query
            may have alternatives ("a dog or a horse") and exclusions ("a scene without a dog").
        senses: The modalities to search: any of "picture", "sound" and "speech", by default the first two.
            One that the clip lacks is skipped.
        method: "moment-detr", "eatr", or "events" for the untrained event scorer. By default the first, or
            that of `weights`.
        close_ups: Whether to encode crops around the motion, which take several times as long as keyframes.
            By default only for borderline matches, and for up to 60 s of candidates for an action.
        speakers: Whether to find who says each transcript line, if a video's speech is searched. It tracks
            faces wherever there are words, so by default only a video of up to 120 s has them.
        weights: A file, directory or Hub repository with the method's weights. By default the shipped ones.
        projection: The same for the sound classifier: the output of `avdemo train sound-tagger`, or of
            `sound-projection`.
        progress: Called with the fraction done, from 0 to 1.
        runtime: The encoders, weights and cache to use. By default the shared runtime.

    Returns:
        The moments by descending score, or if nothing matches the nearest candidates, and the saliency.

    Raises:
        InputError: The query is empty or too long, the clip has none of the `senses`, or the weights do not
            fit the method or the encoders.
        ModelError: An encoder cannot be downloaded or loaded.
    """
    require_clip(clip, "find_moments")
    search = MomentSearch.from_arguments(
        resolve_runtime(runtime), clip, query, senses, method, close_ups, weights, projection
    )
    cumulative_weights = np.cumsum([0, *(PROGRESS_WEIGHTS[modality] for modality in search.modalities)])
    needs_speakers = search.needs_speakers(speakers)
    total_weight = cumulative_weights[-1] + SPEAKERS_PROGRESS_WEIGHT * needs_speakers
    fractions = (cumulative_weights / total_weight).tolist()
    progress_ranges = dict(zip(search.modalities, pairwise(fractions), strict=True))
    *_, result = search.iter_results(lambda modality: scale_progress(progress, *progress_ranges[modality]))
    if needs_speakers:
        result = search.add_speakers(result, scale_progress(progress, fractions[-1], 1.0))
    progress(1.0)
    return result
