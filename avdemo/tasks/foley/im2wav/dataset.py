"""Im2Wav's training recordings, each labeled with a sound class."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d
from tqdm import tqdm

from avdemo.errors import InputError
from avdemo.media import Clip, MediaType, load
from avdemo.models.base import SAMPLE_RATE
from avdemo.ontology.classes import SOUND_CLASSES, Role, get_role, resolve_label
from avdemo.ontology.terms import find_labeled_classes
from avdemo.runtime import Runtime
from avdemo.tasks.foley.im2wav.vocoder import TOKEN_SAMPLES
from avdemo.tasks.foley.scene_analysis import analyze_scenes
from avdemo.tasks.foley.source_detection import detect_sources
from avdemo.tasks.foley.timeline import VisualTimeline
from avdemo.training.dataset import DatasetItem, LabelGroupHashSplit, scan_dataset, split_by_group
from avdemo.training.licenses import is_training_permitted

SEGMENT_SAMPLES = 10 * SAMPLE_RATE  # longer files are split, so that a part of one can be held out
MIN_KNOWN_CLASS_SECONDS = 3  # of audio, for a class of the ontology
MIN_NEW_CLASS_SECONDS = 15
# Powers relative to the loudest token's, below which a token is silent.
SILENCE_THRESHOLD = 1e-4
CALL_SILENCE_THRESHOLD = 1e-2
SILENCE_MARGIN_TOKENS = 7  # kept on each side of a silent run
VALIDATION_INTERVAL = 12  # one source in this many is held out
MIN_SOURCES_FOR_VALIDATION = 8  # of a class
CREDIT_FIELDS = ("author", "licence", "source_repo", "url")

logger = logging.getLogger(__name__)


class Recording(NamedTuple):
    sound_class: str
    samples: np.ndarray
    source_id: str  # equal for the segments that must stay in one split
    credit: tuple[str, ...]  # the values of CREDIT_FIELDS
    title: str
    path: Path
    is_validation: bool = False


def load_recordings(data_directories: Sequence[Path], runtime: Runtime) -> list[Recording]:
    """Return the recordings whose license permits training, of the classes that have enough audio."""
    items = scan_dataset(data_directories)
    permitted_items = [item for item in items if is_training_permitted(item)]
    if excluded_count := len(items) - len(permitted_items):
        logger.warning("Excluded %d files that are in the test split or lack a free licence.", excluded_count)
    recordings = []
    source_items = []
    for item in tqdm(permitted_items, "Reading", disable=None):
        for recording in _read_recordings(item, runtime):
            recordings.append(recording)
            source_items.append(replace(item, label=recording.sound_class, group=recording.source_id))
    sound_classes = _select_classes(recordings)
    splits = split_by_group(
        source_items, LabelGroupHashSplit(VALIDATION_INTERVAL, MIN_SOURCES_FOR_VALIDATION)
    )
    validation_sources = {(item.label, item.group) for item in splits.validation}
    return [
        recording._replace(is_validation=(recording.sound_class, recording.source_id) in validation_sources)
        for recording in recordings
        if recording.sound_class in sound_classes
    ]


def _select_classes(recordings: Sequence[Recording]) -> set[str]:
    sample_counts = Counter[str]()
    for recording in recordings:
        sample_counts[recording.sound_class] += len(recording.samples)
    selected_classes = {
        name
        for name, count in sample_counts.items()
        if count / SAMPLE_RATE
        >= (MIN_KNOWN_CLASS_SECONDS if name in SOUND_CLASSES else MIN_NEW_CLASS_SECONDS)
    }
    if excluded_classes := sorted(sample_counts.keys() - selected_classes):
        logger.warning("Excluded classes with too little audio: %s.", ", ".join(excluded_classes))
    if not selected_classes:
        raise InputError(
            f"The data directories have too little audio; provide at least {MIN_NEW_CLASS_SECONDS} s of one "
            "class, as videos with audio or as audio files in a directory named after the class."
        )
    return selected_classes


def _read_recordings(item: DatasetItem, runtime: Runtime) -> Iterator[Recording]:
    try:
        clip = load(item.path)
        clip.require_audio()
    except InputError as error:
        logger.warning("Skipped: %s", error)
        return
    row = item.row
    label = row.label if row else ""
    url = row.get_text("url", "") if row else ""
    credit = tuple(row.get_text(field, "") if row else "" for field in CREDIT_FIELDS)
    title = row.get_text("title", item.path.name) if row else item.path.name
    if not label and clip.media_type is MediaType.video:
        spans = _detect_class_spans(clip, runtime)
    else:
        sound_class = resolve_label(label or _infer_label(item))
        spans = [(sound_class or resolve_label(item.source_directory.resolve().name), clip.start, clip.end)]
    for sound_class, start, end in spans:
        threshold = CALL_SILENCE_THRESHOLD if get_role(sound_class) is Role.call else SILENCE_THRESHOLD
        samples = _remove_long_silences(clip.sound(SAMPLE_RATE, start, end), threshold)
        segment_count = max(1, round(len(samples) / SEGMENT_SAMPLES))
        for index, segment in enumerate(np.array_split(samples, segment_count)):
            if len(segment):
                source_id = url or f"{item.path.name} {start} {index}"
                yield Recording(sound_class, segment, source_id, credit, title, item.path)


def _infer_label(item: DatasetItem) -> str:
    """Return the class that the file's subdirectory names, or for a top-level file its stem."""
    path = item.path
    name = re.sub(r"\d+", "", path.stem) if path.parent == item.source_directory else path.parent.name
    return next((sound_classes[0] for sound_classes in find_labeled_classes(name)), name)


def _detect_class_spans(clip: Clip, runtime: Runtime) -> list[tuple[str, float, float]]:
    """Return the foreground class, start and end of each scene of an unlabeled video."""
    detections, _ = detect_sources(analyze_scenes(VisualTimeline.from_clips(clip), (), runtime))
    return [
        (detection.sound_class, detection.start, detection.end)
        for detection in detections
        if detection.sound_class
    ]


def _remove_long_silences(samples: np.ndarray, threshold: float) -> np.ndarray:
    tokens = np.pad(samples, (0, -len(samples) % TOKEN_SAMPLES)).reshape(-1, TOKEN_SAMPLES)
    power = tokens.var(1)
    is_active = power > max(threshold * power.max(initial=0), 1e-10)
    return tokens[maximum_filter1d(is_active, 2 * SILENCE_MARGIN_TOKENS + 1)].ravel()
