"""The dataset path of all trainers: find the files, split them by group, and store their examples.

Each trainer has its own `SplitPolicy`: changing one would change the shipped weights' validation set.
"""

import io
import logging
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch

from avdemo.errors import DamagedFileError, InputError
from avdemo.media import find_media
from avdemo.training.artifacts import read_archive, write_artifact
from avdemo.training.manifest import SPLIT_PRECEDENCE, ManifestRow, Split, read_manifests

MIN_SPLIT_SIZE = 2  # a contrastive loss needs a second item as its negative
MAX_LISTED_EXCLUSIONS = 5

type ExampleArrays = Mapping[str, np.ndarray]
type Example = dict[str, torch.Tensor]

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class DatasetItem:
    """A media file, with the values of its manifest row if it has one."""

    path: Path
    source_directory: Path  # the directory that was scanned
    group: str  # its speaker or source recording
    split: Split | None = None  # None if no row specifies one
    label: str = ""
    weight: float = 1.0
    licence: str = ""
    row: ManifestRow | None = None

    @property
    def collection(self) -> Path:
        """The directory of its manifest, or else `source_directory`."""
        return self.row.manifest_path.parent if self.row else self.source_directory


def scan_dataset(sources: Sequence[Path]) -> list[DatasetItem]:
    """One item per media file under the `sources` directories, in sorted order within each.

    A row applies to the file that its "file" names. Its split also applies to the file that "video" names.
    """
    rows: dict[Path, ManifestRow] = {}
    splits: dict[Path, Split] = {}
    for row in (row for directory in sources for row in read_manifests(directory)):
        if row.file:
            rows[row.get_path().resolve()] = row
        for key in "file", "video":
            if row.has_value(key) and row.has_value("split"):
                path = row.get_path(key).resolve()
                splits[path] = max(splits.get(path, "train"), row.split, key=SPLIT_PRECEDENCE.index)
    items: dict[Path, DatasetItem] = {}
    for directory in sources:
        for path in find_media(directory):
            resolved_path = path.resolve()
            items[resolved_path] = _build_item(
                path, directory, splits.get(resolved_path), rows.get(resolved_path)
            )
    return list(items.values())


def _build_item(path: Path, directory: Path, split: Split | None, row: ManifestRow | None) -> DatasetItem:
    if row is None:
        return DatasetItem(path, directory, str(path), split)
    group = row.speaker or row.group or row.file
    return DatasetItem(path, directory, group, split, row.label, row.weight, row.licence, row)


class DatasetSplits[Item](NamedTuple):
    train: list[Item]
    validation: list[Item]


class SplitPolicy(Protocol):
    def select_validation(self, items: Sequence[DatasetItem]) -> list[bool]:
        """Whether each item is in the validation set. No item has the split "test"."""


def split_by_group(items: Sequence[DatasetItem], policy: SplitPolicy) -> DatasetSplits[DatasetItem]:
    """Partition the items, preserving their order. Items with the split "test" are in neither set."""
    candidates = [item for item in items if item.split != "test"]
    splits = DatasetSplits[DatasetItem]([], [])
    for item, is_validation in zip(candidates, policy.select_validation(candidates), strict=True):
        (splits.validation if is_validation else splits.train).append(item)
    return splits


@dataclass(frozen=True)
class SortedGroupSplit:
    """Validates on the groups marked "val". With too few, adds the first 1/`divisor` in sorted order."""

    divisor: int

    def select_validation(self, items: Sequence[DatasetItem]) -> list[bool]:
        validation_groups = {item.group for item in items if item.split == "val"}
        if len(validation_groups) < MIN_SPLIT_SIZE:
            remaining_groups = sorted({item.group for item in items} - validation_groups)
            target_count = max(MIN_SPLIT_SIZE, len(remaining_groups) // self.divisor)
            available_count = max(len(remaining_groups) - MIN_SPLIT_SIZE, 0)
            validation_groups.update(remaining_groups[: min(target_count, available_count)])
        return [item.group in validation_groups for item in items]


@dataclass(frozen=True)
class FileNameHashSplit:
    """Validates on the files marked "val", and on 1/`divisor` of the others by a hash of the file name.

    The files with the lowest hashes are added or returned so that both sets have `MIN_SPLIT_SIZE` files.
    """

    divisor: int

    def select_validation(self, items: Sequence[DatasetItem]) -> list[bool]:
        buckets = {item: zlib.crc32(ascii(item.path.name).encode()) % self.divisor for item in items}
        unmarked_items = [item for item in items if item.split != "val"]
        unmarked_items.sort(key=lambda item: (buckets[item], item.path.name))
        marked_count = len(items) - len(unmarked_items)
        target_count = max(sum(buckets[item] == 0 for item in unmarked_items), MIN_SPLIT_SIZE - marked_count)
        available_count = max(len(unmarked_items) - MIN_SPLIT_SIZE, 0)
        validation_items = set(unmarked_items[: min(target_count, available_count)])
        return [item.split == "val" or item in validation_items for item in items]


@dataclass(frozen=True)
class LabelGroupHashSplit:
    """Validates on 1/`divisor` of the groups by hash, within labels that have `min_group_count` groups."""

    divisor: int
    min_group_count: int

    def select_validation(self, items: Sequence[DatasetItem]) -> list[bool]:
        group_counts = Counter(label for label, _ in {(item.label, item.group) for item in items})
        return [
            group_counts[item.label] >= self.min_group_count
            and zlib.crc32(item.group.encode()) % self.divisor == 0
            for item in items
        ]


@dataclass(frozen=True)
class RoundRobinSplit:
    """Assigns each collection's groups to folds in turn. Fold 0 validates, and has the items marked "val"."""

    fold_count: int

    def assign_folds(self, items: Sequence[DatasetItem]) -> list[int]:
        folds_by_collection = defaultdict[Path, dict[str, int]](dict)
        folds = []
        for item in items:
            group_folds = folds_by_collection[item.collection]
            next_fold = (len(group_folds) + 1) % self.fold_count
            folds.append(0 if item.split == "val" else group_folds.setdefault(item.group, next_fold))
        return folds

    def select_validation(self, items: Sequence[DatasetItem]) -> list[bool]:
        return [fold == 0 for fold in self.assign_folds(items)]


def require_split_sizes(train_count: int, validation_count: int, exclusions: Sequence[str]) -> None:
    """Raise unless both sets have `MIN_SPLIT_SIZE` videos. `exclusions` explains each unused file."""
    if min(train_count, validation_count) >= MIN_SPLIT_SIZE:
        return
    usable_count = train_count + validation_count
    if usable_count >= 2 * MIN_SPLIT_SIZE:
        raise InputError(
            f'{validation_count} of the {usable_count} usable videos have the split "val"; '
            f"leave at least {MIN_SPLIT_SIZE} to train on."
        )
    lines = [
        f"Training needs at least {2 * MIN_SPLIT_SIZE} usable videos, "
        f"and found {usable_count} among {usable_count + len(exclusions)} media files.",
        *exclusions[:MAX_LISTED_EXCLUSIONS],
    ]
    if len(exclusions) > MAX_LISTED_EXCLUSIONS:
        lines.append(f"{len(exclusions) - MAX_LISTED_EXCLUSIONS} more files were excluded.")
    raise InputError("\n  ".join(lines))


@dataclass(frozen=True)
class ExampleStore:
    """Training examples as NPZ files in `directory`. A name must identify the example's inputs."""

    directory: Path

    def get_or_build(self, names: Sequence[str], build: Callable[[], Iterable[ExampleArrays]]) -> list[Path]:
        """The paths of the named examples, all rebuilt if any is missing or damaged.

        `build` yields the examples in the order of `names`. It may stop early if its input is unusable.
        """
        paths = [self.get_path(name) for name in names]
        if all(map(self._is_stored, paths)):
            return paths
        return [self.write_example(name, arrays) for name, arrays in zip(names, build(), strict=False)]

    def get_path(self, name: str) -> Path:
        return self.directory / f"{name}.npz"

    def write_example(self, name: str, arrays: ExampleArrays) -> Path:
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        path = self.get_path(name)
        write_artifact(path, buffer.getvalue())
        return path

    @staticmethod
    def _is_stored(path: Path) -> bool:
        if not path.is_file():
            return False
        try:
            read_archive(path)
        except DamagedFileError as error:
            logger.warning("%s Recomputing it.", error)
            return False
        return True


def read_example(path: Path) -> Example:
    """A stored example's arrays as float32 tensors."""
    with np.load(read_archive(path)) as arrays:
        return {name: torch.from_numpy(array).float() for name, array in arrays.items()}
