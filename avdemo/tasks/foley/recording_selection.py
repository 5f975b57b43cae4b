"""Chooses the library's recordings for a cue, by their form, their licence and the cue's style."""

import numpy as np
import scipy

from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.models.base import SAMPLE_RATE
from avdemo.ontology.classes import Role
from avdemo.tasks.foley.attributes import Attributes, measure_attributes, standardize_attributes
from avdemo.tasks.foley.description_model import Style, StyleEncoder, is_specific_description
from avdemo.tasks.foley.engine import AudioRequest
from avdemo.tasks.foley.recordings import Form, Recording, decode_recording

FORM_WEIGHTS = {  # the sampling weight of each form, by role
    Role.ambience: {Form.bed: 1.0},
    Role.steady: {Form.bed: 1.0, Form.call: 0.15},
    Role.call: {Form.call: 1.0, Form.bed: 1.0, Form.hit: 0.5},
    Role.struck: {Form.bed: 1.0, Form.music: 1.0, Form.call: 0.5, Form.hit: 0.5},
    Role.music: {Form.music: 1.0, Form.bed: 1.0},
}
MIN_SUITABLE_FORM_WEIGHT = 0.5
MAX_CANDIDATE_COUNT = 10  # each is decoded
MEASURED_SECONDS = 5
ATTRIBUTE_WEIGHTS = Attributes(pitch=0.5, level=0.0, tempo=0.5, brightness=0.5)  # the level is normalized
SCORE_MARGIN = 0.5  # a recording that scores this far below the best one is dropped
SHARE_ALIKE_PENALTY = 0.6  # exceeds SCORE_MARGIN, so only a better match with a description outweighs it


def select_recordings(
    recordings: list[Recording],
    request: AudioRequest,
    style: Style,
    encoder: StyleEncoder,
    rng: np.random.Generator,
) -> list[Recording]:
    """Return those of a class's `recordings` that the cue may be cut from, in random order."""
    candidates = [
        recording for recording in recordings if _has_suitable_form(recording, request)
    ] or recordings
    if not is_specific_description(request.description, request.sound_class):
        candidates = [recording for recording in candidates if not recording.is_share_alike] or candidates
    candidates = [candidates[index] for index in rng.permutation(len(candidates))[:MAX_CANDIDATE_COUNT]]
    if len(candidates) == 1 or not style.residuals.any():
        return candidates
    scores = _score_recordings(candidates, request.sound_class, style, encoder)
    return [candidates[index] for index in np.flatnonzero(scores >= scores.max() - SCORE_MARGIN)]


def _has_suitable_form(recording: Recording, request: AudioRequest) -> bool:
    """A form that the manifest does not state is unknown until the recording is decoded."""
    if recording.form is None:
        return True
    if len(request.impact_times):
        return recording.form is Form.hit
    return FORM_WEIGHTS[request.role].get(recording.form, 0) >= MIN_SUITABLE_FORM_WEIGHT


def _score_recordings(
    recordings: list[Recording], sound_class: str, style: Style, encoder: StyleEncoder
) -> np.ndarray:
    descriptions = [recording.describe_sound(sound_class) for recording in recordings]
    similarities = encoder.compute_recording_residuals(descriptions, sound_class) @ style.residuals.mean(0)
    scores = encoder.model.config.recording_similarity_weight * similarities
    if (weights := style.attributes.mean(0) * ATTRIBUTE_WEIGHTS).any():
        measurements = np.array([_measure_recording(recording) for recording in recordings])
        scores += standardize_attributes(measurements, measurements) @ weights
    return scores - SHARE_ALIKE_PENALTY * np.array([recording.is_share_alike for recording in recordings])


def _measure_recording(recording: Recording) -> Attributes:
    samples = decode_recording(recording).samples[: MEASURED_SECONDS * OUTPUT_SAMPLE_RATE]
    return measure_attributes(scipy.signal.resample_poly(samples, SAMPLE_RATE, OUTPUT_SAMPLE_RATE))
