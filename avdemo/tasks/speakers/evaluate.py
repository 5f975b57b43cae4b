"""`avdemo evaluate speakers`: the active speaker and identities in composed videos, and face detection."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from avdemo.errors import InputError
from avdemo.features.active_speaker import SPEAKING_THRESHOLD
from avdemo.features.face_tracking import MAX_MATCH_DISTANCE, compute_face_distances
from avdemo.media import Clip, load
from avdemo.models.face_detector import FaceLandmarkDetector
from avdemo.models.face_geometry import compute_face_sizes
from avdemo.models.lip_sync import MOUTH_FRAME_RATE
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.speakers.pipeline import track_speakers
from avdemo.tasks.speakers.result import Speakers
from avdemo.training.face_dataset import FaceImage
from avdemo.training.manifest import ManifestRow, read_manifests
from avdemo.training.report import Baseline, EvaluationReport, Metric, MetricResult, ReportSection
from avdemo.training.speaker_trials import (
    FRAME_COUNT,
    ONLY_SPEAKER,
    SHOT_COUNT,
    SHOT_SECONDS,
    TIMELY_SWITCH,
    TRIAL_SECONDS,
    VOICE_OVER,
    Outcomes,
    SpeakerTrial,
    iter_trial_clips,
    plan_trials,
    score_trial,
)
from avdemo.weights import WeightsSource

FACE_SIZE_RANGES = {
    "20 to 40 pixels": (20, 40),
    "40 to 80 pixels": (40, 80),
    "80 pixels or more": (80, np.inf),
}
SHOT_SPEAKER = "speaker in a shot of 1.2 s"
SHOT_VOICE_OVER = "voice-over in a shot of 1.2 s"
BOTH_TRACKED = "both faces tracked, by frame"
SAME_PERSON = "same person across cuts"
OTHER_PERSON = "other person across cuts"
ANY_FACE = Baseline(name="any face during speech", value=1)
# The metric and the baseline of each condition. A baseline's value follows from how the trials are composed.
CONDITIONS = {
    ONLY_SPEAKER: (Metric.accuracy, Baseline(name="a random face", value=0.5)),
    TIMELY_SWITCH: (Metric.accuracy, Baseline(name="a random time", value=1 / TRIAL_SECONDS)),
    VOICE_OVER: (Metric.false_positive_rate, ANY_FACE),
    SHOT_SPEAKER: (Metric.recall, ANY_FACE),
    SHOT_VOICE_OVER: (Metric.false_positive_rate, ANY_FACE),
    BOTH_TRACKED: (Metric.recall, Baseline(name="no detector", value=0)),
    SAME_PERSON: (Metric.recall, Baseline(name="a person for each shot", value=0)),
    OTHER_PERSON: (Metric.false_positive_rate, Baseline(name="linking by position", value=1)),
}


def evaluate_speakers(
    data_directory: Path,
    split: str = "test",
    weights: WeightsSource = None,
    *,
    runtime: Runtime | None = None,
) -> EvaluationReport:
    """Score the manifest rows of `split`: images that have "faces", and videos that have a "speaker"."""
    runtime = resolve_runtime(runtime)
    rows = [row for row in read_manifests(data_directory) if row.split == split]
    image_rows = [row for row in rows if row.has_value("faces")]
    video_rows = [row for row in rows if row.speaker and row.file and not row.has_value("faces")]
    sections = []
    if video_rows:
        track = partial(track_speakers, weights=weights, runtime=runtime)
        sections.append(_evaluate_trials(plan_trials(video_rows), track))
    if image_rows:
        sections.append(_evaluate_detection(image_rows, runtime.load_model(FaceLandmarkDetector, weights)))
    if not sections:
        raise InputError(
            f'{data_directory} has no manifest row of the split "{split}" with "speaker" or "faces".'
        )
    return EvaluationReport(task="speakers", split=split, sections=sections)


def _evaluate_trials(trials: list[SpeakerTrial], track: Callable[[Clip], Speakers]) -> ReportSection:
    outcomes = defaultdict[str, list[bool]](list)
    for trial, clips in zip(trials, iter_trial_clips(trials), strict=True):
        trial_outcomes = score_trial(clips, lambda clip: _rasterize_sides(track(clip))[0])
        trial_outcomes[BOTH_TRACKED] = _rasterize_sides(track(clips.dialogue))[1].all(0).tolist()
        shots = trial.write_shots(clips.dialogue.path.with_name("shots.mp4"))
        result = track(shots)
        trial_outcomes |= _score_identities(result)
        trial_outcomes[SHOT_SPEAKER] = _find_speaking_shots(result)
        narrated_shots = load(shots.path, audio=trial.narrator.path, end=shots.end)
        trial_outcomes[SHOT_VOICE_OVER] = _find_speaking_shots(track(narrated_shots))
        for condition, values in trial_outcomes.items():
            outcomes[condition] += values
    results = [
        _build_result(metric, outcomes[condition], baseline, condition)
        for condition, (metric, baseline) in CONDITIONS.items()
    ]
    return ReportSection(key="speakers", title="Composed pairs of talkers", results=results)


def _score_identities(result: Speakers) -> Outcomes:
    shots = [
        {track.label for track in result.tracks if (abs(track.times - time) < SHOT_SECONDS / 4).any()}
        for time in (np.arange(SHOT_COUNT) + 0.5) * SHOT_SECONDS
    ]
    return {
        SAME_PERSON: [bool(shots[0] & shots[2]), bool(shots[1] & shots[3])],
        OTHER_PERSON: [bool((shots[0] | shots[2]) & (shots[1] | shots[3]))],
    }


def _find_speaking_shots(result: Speakers) -> list[bool]:
    """Return whether somebody speaks in at least a third of each shot, which may contain a pause."""
    speaking, _ = _rasterize_sides(result)
    shot_frames = round(SHOT_SECONDS * MOUTH_FRAME_RATE)
    is_speaking = speaking.max(0)[: SHOT_COUNT * shot_frames] > SPEAKING_THRESHOLD
    return (is_speaking.reshape(SHOT_COUNT, shot_frames).mean(1) >= 1 / 3).tolist()


def _rasterize_sides(result: Speakers) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, FRAME_COUNT) speaking probability on the left and right, and whether a face is there."""
    speaking = np.zeros((2, FRAME_COUNT))
    is_tracked = np.zeros((2, FRAME_COUNT), bool)
    for track in result.tracks:
        sides = (track.boxes[:, ::2].mean(1) > 0.5).astype(int)
        frames = (track.times * MOUTH_FRAME_RATE).round().astype(int)
        speaking[sides, frames] += track.speaking
        is_tracked[sides, frames] = True
    return speaking, is_tracked


def _evaluate_detection(rows: list[ManifestRow], detector: FaceLandmarkDetector) -> ReportSection:
    face_sizes: list[float] = []
    is_found: list[bool] = []
    is_true: list[bool] = []
    for image in map(FaceImage.from_row, tqdm(rows, disable=None)):
        faces, scores = detector.detect_faces(image.pixels)
        faces = faces[scores >= detector.config.confirmation_threshold]
        matches = compute_face_distances(faces, image.faces) < MAX_MATCH_DISTANCE
        is_ignored = (compute_face_distances(faces, image.ignored_boxes) < MAX_MATCH_DISTANCE).any(1)
        face_sizes += compute_face_sizes(image.faces).tolist()
        is_found += matches.any(0).tolist()
        is_true += matches.any(1)[matches.any(1) | ~is_ignored].tolist()
    results = [_build_result(Metric.precision, is_true, None, "")]
    for name, (min_size, max_size) in FACE_SIZE_RANGES.items():
        values = [
            value for value, size in zip(is_found, face_sizes, strict=True) if min_size <= size < max_size
        ]
        results.append(_build_result(Metric.recall, values, Baseline(name="no detector", value=0), name))
    return ReportSection(key="detection", title="Face detection in images", results=results)


def _build_result(metric: Metric, values: list[bool], baseline: Baseline | None, subset: str) -> MetricResult:
    value = float(np.mean(values)) if values else None
    return MetricResult(metric=metric, value=value, sample_size=len(values), baseline=baseline, subset=subset)
