"""Labelled recordings from manifests, with their labels resolved to classifier classes."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from avdemo.errors import InputError
from avdemo.ontology.classes import CLASSIFIER_CLASSES, normalize_label
from avdemo.training.manifest import MANIFEST_NAME, SPLIT_PRECEDENCE, read_manifests

MIN_RECORDING_COUNT = 8  # in the train split, for a label that the ontology does not have to become a class
MAX_RECORDING_SECONDS = 60.0
CLASS_BY_LABEL = {label: name for name, entry in CLASSIFIER_CLASSES.items() for label in entry.labels}


@dataclass(frozen=True)
class SoundRecording:
    path: Path
    label: str  # normalized
    class_name: str  # empty for a sound of no class
    split: str
    group: str  # instruments of one group are stems of one piece
    weight: float


def read_sound_recordings(data_directories: Sequence[Path], splits: Collection[str]) -> list[SoundRecording]:
    """Return the labelled recordings of `splits`. A file in several splits takes the last of them."""
    rows = [row for directory in data_directories for row in read_manifests(directory) if row.label]
    rows.sort(key=lambda row: SPLIT_PRECEDENCE.index(row.split))
    row_by_path = {row.get_path(): row for row in rows}
    counts = Counter(normalize_label(row.label) for row in row_by_path.values() if row.split == "train")
    recordings = []
    for path, row in row_by_path.items():
        label = normalize_label(row.label)
        class_name = CLASS_BY_LABEL.get(label, label if counts[label] >= MIN_RECORDING_COUNT else "")
        recordings.append(SoundRecording(path, label, class_name, row.split, row.group, row.weight))
    return [recording for recording in recordings if recording.split in splits]


def list_class_names(recordings: Iterable[SoundRecording]) -> list[str]:
    """Return the classes to train, or raise InputError if there are fewer than two."""
    class_names = sorted({recording.class_name for recording in recordings} - {""})
    if len(class_names) < 2:
        raise InputError(
            f"Training needs two or more sound classes in a {MANIFEST_NAME}, got {len(class_names)}."
        )
    return class_names
