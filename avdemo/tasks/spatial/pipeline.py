"""`map_sphere`: the source directions of a 360° clip, and the yaw of its sound field against its video."""

import numpy as np
import torch

from avdemo.core.validation import validate_arguments
from avdemo.media import Clip
from avdemo.media.ambisonics import AmbisonicTrack, Convention
from avdemo.media.equirectangular import Panorama
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.progress import Progress, ignore_progress, scale_progress
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.spatial.audio_features import BeamFeatures
from avdemo.tasks.spatial.geometry import vector_to_rounded_angles
from avdemo.tasks.spatial.model import AvsaModel, Stage
from avdemo.tasks.spatial.result import Comparison, Sphere, Viewpoint
from avdemo.tasks.spatial.source_map import (
    SpatialSource,
    classify_sources,
    find_loudest_starts,
    find_source_name,
    localize_sources,
    predict_class_names,
)
from avdemo.tasks.spatial.tokens import build_tokens
from avdemo.tasks.spatial.windows import ALIGNMENT_WINDOW_SECONDS, iter_alignment_windows
from avdemo.tasks.spatial.yaw import YAW_ANGLES, YawPosterior
from avdemo.weights import WeightsSource

MAX_WINDOW_COUNT = 12  # for a clip of any length, since it has a single yaw
WINDOW_COST_SECONDS = 150  # encoding one window takes as long as mapping this much audio


@validate_arguments
def map_sphere(
    clip: Clip,
    *,
    convention: Convention | str = Convention.ambix,
    stage: Stage | str = Stage.alignment,
    weights: WeightsSource = None,
    projection: WeightsSource = None,
    progress: Progress = ignore_progress,
    runtime: Runtime | None = None,
) -> Sphere:
    """Localize the sound sources of a 360° clip, and estimate the yaw of its sound field.

    Args:
        clip: An equirectangular video or photo with first-order ambisonics, which may be `load`'s `audio`.
        convention: The channel order and normalization: "ambix" or "fuma".
        stage: "alignment", or "correspondence" for AVSA before its second training stage.
        weights: A file, directory or Hub repository from `avdemo train avsa`. By default, the shipped one.
        projection: The same, from `avdemo train sound-projection`.
        progress: Called with the completed fraction, from 0 to 1.
        runtime: The encoders, cache and settings. By default, the shared runtime.

    Returns:
        The energy maps, the sources and the yaw estimate.

    Raises:
        InputError: The frames are not equirectangular, the audio is silent or not first-order ambisonics, or
            an argument is invalid.
        ModelError: An encoder cannot be loaded.
    """
    runtime = resolve_runtime(runtime)
    stage = Stage(stage)
    panorama = Panorama.from_clip(clip)
    track = AmbisonicTrack.from_clip(clip, convention)
    model = runtime.load_model(AvsaModel, weights)
    classifier = runtime.load_model(SoundClassifier, projection)
    min_probability = model.config.min_class_probability

    window_count = min(clip.duration / ALIGNMENT_WINDOW_SECONDS, MAX_WINDOW_COUNT)
    mapping_fraction = clip.duration / (clip.duration + WINDOW_COST_SECONDS * window_count)
    source_map = localize_sources(track, scale_progress(progress, 0, mapping_fraction))
    tagger_runtime, tagger = (
        runtime.load_sound_tagger() if runtime.settings.sound_model else (runtime, classifier)
    )
    name_threshold = min_probability if tagger is classifier else tagger.config.min_class_probability
    sources = classify_sources(source_map, track, tagger_runtime.encoders, tagger, name_threshold)

    peak_levels = source_map.maps.max((1, 2)).astype(np.float32)
    starts = clip.start + find_loudest_starts(peak_levels, ALIGNMENT_WINDOW_SECONDS, MAX_WINDOW_COUNT)
    window_progress = scale_progress(progress, mapping_fraction, 1)
    comparisons = []
    window_log_ratios = []
    for window in iter_alignment_windows(runtime.features, panorama, track, starts):
        tokens = build_tokens(window.ring, window.beams, classifier, model)
        probabilities, log_ratios = model.get_network(stage).score_alignment(tokens)
        viewpoints = _name_viewpoints(window.beams, sources, classifier, min_probability)
        comparisons.append(Comparison(window.start, window.end, viewpoints, probabilities.numpy()))
        window_log_ratios.append(log_ratios)
        window_progress((starts <= window.start).mean())
    mean_log_ratios = np.full(len(YAW_ANGLES), -np.inf)
    if window_log_ratios:
        # Averaged instead of summed, since the errors of one scene's windows are correlated.
        mean_log_ratios = torch.stack(window_log_ratios).mean(0).numpy()
    return Sphere(
        clip=clip,
        times=source_map.times,
        maps=source_map.maps,
        sources=sources,
        inverse_covariance=source_map.inverse_covariance,
        misread=source_map.has_wrong_convention,
        comparisons=comparisons,
        by_turn=YawPosterior.from_log_ratios(mean_log_ratios).probabilities,
        stage=stage,
        panorama=panorama,
        track=track,
        made_with=runtime.describe_provenance(
            *model.encoder_roles,
            weights=model.digest,
            projection=classifier.digest,
            **({} if tagger is classifier else {"sound_model": tagger.digest}),
        ),
    )


def _name_viewpoints(
    beams: BeamFeatures, sources: list[SpatialSource], classifier: SoundClassifier, min_probability: float
) -> list[Viewpoint]:
    """The name of a clip-level source takes precedence, since it was predicted from more audio."""
    class_names = predict_class_names(beams.embeddings, classifier, min_probability)
    viewpoints = []
    for direction, class_name, is_source in zip(beams.viewpoints, class_names, beams.is_source, strict=True):
        name = (find_source_name(sources, direction) or class_name) if is_source else None
        viewpoints.append(Viewpoint(*vector_to_rounded_angles(direction), name))
    return viewpoints
