"""`avdemo evaluate spatial`: direction and yaw errors. Every trial is decoded from files, like an upload."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

import numpy as np
from tqdm import tqdm, trange

from avdemo.core.vectors import normalize_vectors
from avdemo.errors import InputError
from avdemo.media import Clip, MediaType, load
from avdemo.media.ambisonics import AmbisonicTrack
from avdemo.media.spherical_writer import write_ambisonics
from avdemo.models.base import SAMPLE_RATE
from avdemo.runtime import Runtime
from avdemo.tasks.spatial import simulation
from avdemo.tasks.spatial.dataset import load_panoramas
from avdemo.tasks.spatial.geometry import (
    angles_to_vectors,
    build_ambisonic_yaw,
    compute_angular_distance,
    vector_to_rounded_angles,
    wrap_degrees,
)
from avdemo.tasks.spatial.model import Stage
from avdemo.tasks.spatial.pipeline import map_sphere
from avdemo.tasks.spatial.result import Sphere
from avdemo.tasks.spatial.source_map import SpatialSource, localize_sources
from avdemo.tasks.spatial.yaw import YAW_TOLERANCE_DEGREES
from avdemo.training.baselines import create_result
from avdemo.training.manifest import MANIFEST_NAME, ManifestRow, read_manifest
from avdemo.training.report import EvaluationReport, Metric, MetricResult, ReportSection
from avdemo.weights import WeightsSource

SCENES_PER_CLIP = 2
SCENE_SECONDS = 8
MIN_SYNTHETIC_YAW_DEGREES = 30
RECORDING_YAWS_DEGREES = range(-135, 181, 45)
DIRECTION_TOLERANCES_DEGREES = 5, YAW_TOLERANCE_DEGREES
MISSED_SOURCE_ERROR_DEGREES = 180.0
RANDOM_ERROR_DEGREES = 90.0  # the median error of a random direction or yaw

type MapFunction = Callable[..., Sphere]


class YawPrediction(NamedTuple):
    """The scalars of a `Sphere`, whose maps are too large to keep for every trial."""

    probability: float
    rotation: float
    confidence: float
    is_answered: bool

    @classmethod
    def from_result(cls, result: Sphere) -> Self:
        return cls(
            result.probability, result.likeliest_rotation, result.confidence, result.rotation is not None
        )


class SceneTrial(NamedTuple):
    yaw_degrees: float
    aligned: YawPrediction
    rotated: YawPrediction


def evaluate_spatial(
    data_directory: Path,
    split: str = "test",
    weights: WeightsSource = None,
    projection: WeightsSource = None,
    runtime: Runtime | None = None,
) -> EvaluationReport:
    """Simulate scenes from clips/ and the photos of spatial/. The test split adds the videos of spatial/."""
    clip_rows = read_manifest(data_directory / "clips" / MANIFEST_NAME)
    clips = [load(row.get_path()) for row in clip_rows if row.split == split]
    spatial_rows = read_manifest(data_directory / "spatial" / MANIFEST_NAME)
    panoramas = load_panoramas([row.get_path() for row in spatial_rows])
    if len(clips) < 2 or not panoramas:
        raise InputError(
            f"{data_directory} needs two {split} rows in clips/{MANIFEST_NAME} (found {len(clips)}), "
            f"and a panorama in spatial/{MANIFEST_NAME} (found {len(panoramas)})."
        )
    map_clip = partial(map_sphere, weights=weights, projection=projection, runtime=runtime)
    rng = np.random.default_rng(0)
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        single_source_errors = _run_single_source_trials(clips, directory, rng)
        scene_errors, trials_by_stage = _run_scene_trials(map_clip, clips, panoramas, directory, rng)
        direction_results = [
            *_score_directions(single_source_errors, "one source"),
            *_score_directions(scene_errors, "scenes"),
        ]
        yaw_results = [
            result
            for stage, trials in trials_by_stage.items()
            for result in _score_scene_trials(trials, stage)
        ]
        sections = [
            ReportSection(key="directions", title="Simulated scenes: directions", results=direction_results),
            ReportSection(key="yaw", title="Simulated scenes: yaw", results=yaw_results),
        ]
        if split == "test":
            sections += _evaluate_recordings(map_clip, spatial_rows, directory)
    return EvaluationReport(task="spatial", split=split, sections=sections)


def _run_single_source_trials(clips: list[Clip], directory: Path, rng: np.random.Generator) -> list[float]:
    """Return the error of the strongest source, for each clip at a uniformly random direction."""
    errors = []
    for clip in tqdm(clips, "Directions", disable=None):
        direction = normalize_vectors(rng.normal(size=3))
        source = simulation.Placement(clip, 0, *vector_to_rounded_angles(direction), width_degrees=1)
        sound_field = simulation.render_sound_field([source], SCENE_SECONDS, rng)
        track = AmbisonicTrack.from_clip(_load_with_sound_field(clip.path, sound_field, directory))
        distances = compute_angular_distance(direction, localize_sources(track).directions[:1])
        errors.append(float(distances.min(initial=MISSED_SOURCE_ERROR_DEGREES)))
    return errors


def _run_scene_trials(
    map_clip: MapFunction, clips: list[Clip], panoramas: list[Clip], directory: Path, rng: np.random.Generator
) -> tuple[list[float], dict[Stage, list[SceneTrial]]]:
    """Return the direction error of every source, and each stage's predictions."""
    direction_errors = []
    trials_by_stage: dict[Stage, list[SceneTrial]] = {stage: [] for stage in Stage}
    path = directory / "scene.mp4"
    for index in trange(SCENES_PER_CLIP * len(clips), desc="Scenes", disable=None):
        placements = simulation.sample_placements(clips, SCENE_SECONDS, rng)
        background = simulation.sample_background(panoramas[index % len(panoramas)], rng)
        sources = simulation.sample_sources(placements, clips, rng)
        sound_field = simulation.render_sound_field(sources, SCENE_SECONDS, rng)
        simulation.write_scene(
            path, simulation.render_frames(background, placements, SCENE_SECONDS), sound_field
        )
        yaw_degrees = rng.uniform(MIN_SYNTHETIC_YAW_DEGREES, 360 - MIN_SYNTHETIC_YAW_DEGREES)
        aligned_clip = load(path)
        rotated_clip = _load_with_sound_field(path, build_ambisonic_yaw(yaw_degrees) @ sound_field, directory)
        for stage, trials in trials_by_stage.items():
            aligned_result = map_clip(aligned_clip, stage=stage)
            rotated_result = map_clip(rotated_clip, stage=stage)
            trials.append(
                SceneTrial(yaw_degrees, *map(YawPrediction.from_result, (aligned_result, rotated_result)))
            )
        direction_errors += [
            _compute_direction_error(
                angles_to_vectors(source.azimuth, source.elevation), aligned_result.sources
            )
            for source in sources
        ]
    return direction_errors, trials_by_stage


def _evaluate_recordings(
    map_clip: MapFunction, rows: list[ManifestRow], directory: Path
) -> list[ReportSection]:
    source_results: list[MetricResult] = []
    yaw_results: list[MetricResult] = []
    for row in rows:
        clip = _load_recording(row, rows)
        if clip and row.has_value("known_sources"):
            source_results += _score_known_sources(map_clip, row, clip)
        elif clip:
            yaw_results += _score_recording_yaws(map_clip, clip, directory)
    sections = [
        ReportSection(key="recording_directions", title="Recordings: known sources", results=source_results),
        ReportSection(
            key="recording_yaw", title="Recordings, assumed aligned: added yaws", results=yaw_results
        ),
    ]
    return [section for section in sections if section.results]


def _score_directions(errors: list[float], subset: str) -> Iterator[MetricResult]:
    yield create_result(
        Metric.median_angular_error_degrees,
        np.median(errors),
        len(errors),
        RANDOM_ERROR_DEGREES,
        subset=subset,
    )
    for tolerance in DIRECTION_TOLERANCES_DEGREES:
        accuracy = np.mean(np.array(errors) <= tolerance)
        cap_fraction = (1 - np.cos(np.radians(tolerance))) / 2
        yield create_result(
            Metric.accuracy, accuracy, len(errors), cap_fraction, subset=f"{subset}, within {tolerance}°"
        )


def _score_scene_trials(trials: list[SceneTrial], stage: Stage) -> list[MetricResult]:
    aligned_probabilities = np.array([trial.aligned.probability for trial in trials])
    rotated_probabilities = np.array([trial.rotated.probability for trial in trials])
    balanced_accuracy = (np.mean(aligned_probabilities >= 0.5) + np.mean(rotated_probabilities < 0.5)) / 2
    pairwise_accuracy = np.mean(aligned_probabilities > rotated_probabilities)
    errors = np.abs(wrap_degrees([trial.rotated.rotation - trial.yaw_degrees for trial in trials]))
    is_correct = errors <= YAW_TOLERANCE_DEGREES
    is_answered = np.array([trial.rotated.is_answered for trial in trials])
    precision = is_correct[is_answered].mean() if is_answered.any() else None
    random_accuracy = YAW_TOLERANCE_DEGREES / 180
    count = len(trials)
    create_stage_result = partial(create_result, method=str(stage))
    tolerance_subset = f"within {YAW_TOLERANCE_DEGREES}°"
    return [
        create_stage_result(
            Metric.balanced_accuracy, balanced_accuracy, 2 * count, 0.5, subset="aligned or rotated"
        ),
        create_stage_result(Metric.accuracy, pairwise_accuracy, count, 0.5, subset="aligned scores higher"),
        create_stage_result(
            Metric.median_angular_error_degrees, np.median(errors), count, RANDOM_ERROR_DEGREES
        ),
        create_stage_result(
            Metric.accuracy, is_correct.mean(), count, random_accuracy, subset=tolerance_subset
        ),
        create_stage_result(Metric.answer_rate, is_answered.mean(), count, None),
        create_stage_result(
            Metric.precision, precision, int(is_answered.sum()), random_accuracy, subset=tolerance_subset
        ),
    ]


def _score_known_sources(map_clip: MapFunction, row: ManifestRow, clip: Clip) -> Iterator[MetricResult]:
    try:
        known_sources = [
            (
                str(entry["label"]),
                angles_to_vectors(float(entry.get("azimuth", 0)), float(entry["elevation"])),
            )
            for entry in row.extra_fields["known_sources"]
        ]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise row.make_error(
            'needs "known_sources" as [{"label", "azimuth", "elevation"}], in degrees'
        ) from error
    if not known_sources:
        return
    sources = map_clip(clip).sources
    yield create_result(Metric.source_count, len(sources), len(known_sources), None, subset=clip.name)
    for label, direction in known_sources:
        subset = f"{clip.name}: {label}"
        if sources:
            distances = [source.compute_distance(direction) for source in sources]
            subset += f", named {sources[np.argmin(distances)].name}"
        error_degrees = _compute_direction_error(direction, sources)
        yield create_result(
            Metric.median_angular_error_degrees, error_degrees, 1, RANDOM_ERROR_DEGREES, subset=subset
        )


def _score_recording_yaws(map_clip: MapFunction, clip: Clip, directory: Path) -> list[MetricResult]:
    sound_field = AmbisonicTrack.from_clip(clip).read_samples(SAMPLE_RATE)
    predictions = []
    for yaw_degrees in RECORDING_YAWS_DEGREES:
        rotated_clip = _load_with_sound_field(
            clip.path, build_ambisonic_yaw(yaw_degrees) @ sound_field, directory
        )
        predictions.append(YawPrediction.from_result(map_clip(rotated_clip)))
    rotations = np.array([prediction.rotation for prediction in predictions])
    errors = np.abs(wrap_degrees(rotations - RECORDING_YAWS_DEGREES))
    answer_rate = np.mean([prediction.is_answered for prediction in predictions])
    mean_confidence = np.mean([prediction.confidence for prediction in predictions])
    count = len(predictions)
    create_clip_result = partial(create_result, subset=clip.name)
    return [
        create_clip_result(
            Metric.median_angular_error_degrees, np.median(errors), count, RANDOM_ERROR_DEGREES
        ),
        create_clip_result(Metric.max_angular_error_degrees, errors.max(), count, None),
        create_clip_result(Metric.answer_rate, answer_rate, count, None),
        create_clip_result(Metric.mean_confidence, mean_confidence, count, None),
    ]


def _compute_direction_error(direction: np.ndarray, sources: Sequence[SpatialSource]) -> float:
    """Return the degrees to the nearest source."""
    return min(
        (source.compute_distance(direction) for source in sources), default=MISSED_SOURCE_ERROR_DEGREES
    )


def _load_with_sound_field(video_path: Path, sound_field: np.ndarray, directory: Path) -> Clip:
    audio_path = directory / "sound-field.wav"
    write_ambisonics(audio_path, iter([sound_field]), SAMPLE_RATE)
    return load(video_path, audio_path)


def _load_recording(row: ManifestRow, rows: list[ManifestRow]) -> Clip | None:
    """Return the row's video, with the audio of another row whose file has the same stem if there is one."""
    path = row.get_path()
    if load(path).media_type is not MediaType.video:
        return None
    other_paths = (other_row.get_path() for other_row in rows if other_row is not row)
    return load(path, next((other_path for other_path in other_paths if other_path.stem == path.stem), None))
