"""Labelled items: files under a directory that is named after a label, and the rows of manifests."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from avdemo.errors import InputError
from avdemo.media import MediaType, load
from avdemo.tasks.emotion.inputs import Modality
from avdemo.tasks.emotion.labels import (
    IGNORED_LABELS,
    LABELS,
    MAX_SENTIMENT,
    NEUTRAL_INDEX,
    get_sentiment_distribution,
    get_target_distribution,
    matches_sentiment,
)
from avdemo.training.dataset import DatasetItem, scan_dataset
from avdemo.training.manifest import ManifestRow, Split, read_manifests

SPLITS_BY_DIRECTORY_NAME: dict[str, Split] = {
    "test": "test",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "train": "train",
}
# Labels in clips/ of videos that cannot be assumed to be neutral.
EMOTIONAL_LABEL_PATTERN = re.compile("baby|laugh|cry|scream|cheer|crowd|bungee")


@dataclass(frozen=True)
class LabeledItem:
    path: Path  # of the file, or of the manifest of a row that has only a text
    target: np.ndarray  # (7,) probabilities of LABELS
    collection: Path  # the directory of its manifest, or else the directory that was scanned
    group: str  # its speaker or source recording, which is never in both training and validation
    split: Split | None  # None if neither a row nor a directory name specifies one
    weight: float = 1.0
    valence: float | None = None
    sentiment: float | None = None  # a rating from -3 to 3, from which `target` is derived
    text: str = ""  # if given, training does not transcribe the file
    modalities: tuple[Modality, ...] = tuple(Modality)  # that training and evaluation use
    is_pretraining_data: bool = False  # the default weights' probes were fitted on it

    @property
    def is_text_only(self) -> bool:
        return bool(self.text) and self.modalities == (Modality.text,)

    @property
    def is_video(self) -> bool:
        return not self.is_text_only and load(self.path).media_type is MediaType.video

    @property
    def subset(self) -> Path:
        """Its collection, whose rows without media are sampled and scored separately."""
        return self.collection / "text" if self.is_text_only else self.collection

    @property
    def is_gradable(self) -> bool:
        return self.sentiment is not None or self.label_index is not None

    def accepts_label(self, label_index: int) -> bool:
        """Whether a prediction for a gradable item is correct."""
        if self.sentiment is None:
            return label_index == self.label_index
        return matches_sentiment(LABELS[label_index], self.sentiment)

    @property
    def label_index(self) -> int | None:
        """Its index in LABELS, or None if `target` is not one-hot."""
        return int(self.target.argmax()) if self.target.max() == 1 else None


def load_labeled_items(directories: Sequence[Path]) -> list[LabeledItem]:
    """Return the files and texts under `directories`, except those with one of IGNORED_LABELS."""
    dataset = scan_dataset(directories)
    rows = [row for directory in dict.fromkeys(directories) for row in read_manifests(directory)]
    text_rows = [row for row in rows if row.has_value("text") and not row.file]
    _require_listed_files([row for row in rows if row.file or not row.has_value("text")], dataset)
    dataset += [
        DatasetItem(
            row.manifest_path, Path(), row.speaker or row.group or row.get_text("text"), row.split, row=row
        )
        for row in text_rows
    ]
    items = []
    ignored_counts = Counter[str]()
    for item in dataset:
        label = item.row.label.casefold() if item.row else _find_directory_label(item)
        if label in IGNORED_LABELS:
            ignored_counts[label] += 1
        elif item.row:
            items.append(_build_manifest_item(item, item.row))
        elif (target := get_target_distribution(label)) is not None:
            items.append(
                LabeledItem(item.path, target, item.collection, item.group, _find_directory_split(item))
            )
    if ignored_counts:
        counts = ", ".join(f"{count} {label}" for label, count in ignored_counts.items())
        print(f"Excluded files whose label is none of the seven: {counts}", file=sys.stderr)
    return items


def is_project_layout(directory: Path) -> bool:
    """Whether it has labelled data in emotion/, and so may have everyday videos in clips/."""
    return (directory / "emotion").is_dir()


def load_everyday_items(directory: Path) -> list[LabeledItem]:
    """Return the videos of `directory`/clips that are assumed to be neutral."""
    target = np.eye(len(LABELS), dtype=np.float32)[NEUTRAL_INDEX]
    return [
        LabeledItem(
            row.get_path(), target, row.manifest_path.parent, row.file, row.split, is_pretraining_data=True
        )
        for row in read_manifests(directory / "clips")
        if not EMOTIONAL_LABEL_PATTERN.search(row.label)
    ]


def _require_listed_files(rows: list[ManifestRow], dataset: Sequence[DatasetItem]) -> None:
    media_paths = {item.path.resolve() for item in dataset}
    for row in rows:
        if row.get_path().resolve() not in media_paths:
            raise row.make_error(f"names {row.file}, which is not a media file in that directory")


def _list_parent_names(item: DatasetItem) -> list[str]:
    """Return normalized directory names, from the file's parent up to the scanned directory."""
    relative_path = item.path.relative_to(item.source_directory.parent)
    return [name.strip().casefold() for name in reversed(relative_path.parent.parts)]


def _find_directory_label(item: DatasetItem) -> str:
    for name in _list_parent_names(item):
        if name in IGNORED_LABELS or get_target_distribution(name) is not None:
            return name
    raise InputError(f"{item.path} is in no directory named after a label; use {', '.join(LABELS)}.")


def _find_directory_split(item: DatasetItem) -> Split | None:
    return next(filter(None, map(SPLITS_BY_DIRECTORY_NAME.get, _list_parent_names(item))), None)


def _build_manifest_item(item: DatasetItem, row: ManifestRow) -> LabeledItem:
    sentiment = None
    if row.has_value("sentiment") and not row.label:
        sentiment = row.get_number("sentiment")
        if abs(sentiment) > MAX_SENTIMENT:
            raise row.make_error(f'has the "sentiment" {sentiment:g}; rate it from -3 to 3')
    label = row.get_text("label").casefold() if sentiment is None else ""
    target = get_target_distribution(label) if sentiment is None else get_sentiment_distribution(sentiment)
    if target is None:
        raise row.make_error(f'has the label "{label}"; use {", ".join(LABELS)}')
    try:
        modalities = Modality.parse_list(row.get_text("senses", ",".join(Modality)))
    except InputError as error:
        raise row.make_error(f"is invalid: {str(error).rstrip('.')}") from error
    return LabeledItem(
        item.path,
        target,
        item.collection,
        item.group,
        item.split,
        row.weight,
        valence=row.get_number("valence") if row.has_value("valence") else None,
        sentiment=sentiment,
        text=row.get_text("text", ""),
        modalities=modalities if row.file else (Modality.text,),
        is_pretraining_data=row.extra_fields.get("is_pretraining_data") is True,
    )
