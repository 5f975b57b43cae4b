"""`Clusters`: the assignments, the clusters' names, the map, and their files."""

import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from avdemo.core.filesystem import find_unused_path
from avdemo.core.timecode import format_time
from avdemo.core.validation import validate_arguments
from avdemo.features.clip_set import ClipSet
from avdemo.media import Clip, PathLike, write_video
from avdemo.progress import Progress, ignore_progress
from avdemo.results.manifest import Summary
from avdemo.results.notebook import MAX_PREVIEW_COUNT, NotebookResult, Record, write_preview
from avdemo.results.writer import ResultWriter
from avdemo.tasks.clustering.deep_clustering import Method
from avdemo.tasks.clustering.kmeans import Round
from avdemo.tasks.clustering.layout import compute_grid_layout
from avdemo.visualization.cluster_map import Tile, write_cluster_map

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SKIPPED_LABEL = -1
MAX_TILE_COUNT = 300  # more thumbnails would be too small to see
ARTICLE_PATTERN = re.compile(r"^(a|an|the) ")
CSV_COLUMNS = ("file", "start", "end", "cluster", "name", "problem")


@dataclass(frozen=True)
class Cluster:
    """A group of similar clips.

    Attributes:
        members: Indices into `Clusters.assignments`, the most typical clip first.
        seen: Up to three visual prompts that characterize it, best first.
        heard: Up to three sound classes that characterize it, best first.
    """

    members: list[int]
    seen: list[str]
    heard: list[str]

    @property
    def name(self) -> str:
        """The best term, and the next that is not redundant with it, alternating `seen` and `heard`."""
        first_term, *other_terms = (
            ARTICLE_PATTERN.sub("", term) for term in _interleave_items([self.seen, self.heard])
        )
        distinct_terms = [term for term in other_terms if term not in first_term and first_term not in term]
        name = ", ".join([first_term, *distinct_terms[:1]])
        return name[0].upper() + name[1:]


@dataclass(frozen=True, eq=False)
class Clusters(NotebookResult):
    """The result of `cluster_clips`.

    Attributes:
        assignments: For each input in order, its index in `clusters`, or -1 if it was skipped.
        clusters: The largest first. None is empty.
        rounds: Before training and after each of six rounds: the (k, k) `overlap` of the visual clusters with
            the audio clusters, and their `agreement` from 0 to 1. Empty unless over k clips have both.
        method: "sdc", "mdc", "cdc" or "xdc".
        seed: The seed that was used.
        is_k_given: Whether the caller gave the number of clusters.
        is_from_events: Whether the clips are the events of one video.
        vectors: (len(clips), D) trained vectors, visual then audio, with D up to 96.
        made_with: The encoders, their precision, and the digest of the sound classifier.
        clip_set: The inputs' names and embeddings.
    """

    assignments: list[int]
    clusters: list[Cluster]
    rounds: list[Round] = field(repr=False)
    method: Method
    seed: int
    is_k_given: bool
    is_from_events: bool
    vectors: np.ndarray = field(repr=False)
    made_with: dict[str, Any] = field(repr=False)
    clip_set: ClipSet = field(repr=False)

    @property
    def clips(self) -> dict[int, Clip]:
        """The clustered clips, by index in `assignments`."""
        return self.clip_set.clips

    @property
    def skipped(self) -> dict[int, str]:
        """The reason for each skipped input, by index in `assignments`."""
        return self.clip_set.skipped

    def describe(self) -> str:
        """Return a summary in a few sentences."""
        clip_noun = "events" if self.is_from_events else "clips"
        cluster_noun = "clusters" if len(self.clusters) > 1 else "cluster"
        text = f"{len(self.clips)} {clip_noun} in {len(self.clusters)} {cluster_noun}."
        if self.rounds:
            text += (
                f" Picture and sound agreed on {self.rounds[0].agreement:.0%} before training, "
                f"and on {self.rounds[-1].agreement:.0%} after."
            )
        return text + self.clip_set.describe_audio_tracks() + self.clip_set.describe_skipped()

    def get_clip_title(self, index: int) -> str:
        """Return the file name of clip `index`, or its time span if it is an event."""
        clip = self.clips[index]
        if self.is_from_events:
            return f"{format_time(clip.start)} to {format_time(clip.end)}"
        return self.clip_set.names[index]

    @cached_property
    def tiles(self) -> list[Tile]:
        """The map's thumbnails and grid positions. Above 300 clips, only each cluster's most typical."""
        members = _interleave_items(cluster.members for cluster in self.clusters)
        indices = sorted(islice(members, MAX_TILE_COUNT))
        vector_rows = np.searchsorted(list(self.clips), indices)
        labels = np.array(self.assignments)[indices]
        cells = compute_grid_layout(self.vectors[vector_rows], labels, self.seed).tolist()
        return [
            Tile(index, column, row, self.assignments[index], self.clip_set.embeddings[vector_row].thumbnail)
            for index, (column, row), vector_row in zip(indices, cells, vector_rows, strict=True)
        ]

    def plot(self) -> "Figure":
        """Return the map of clusters.png as a Matplotlib figure."""
        return self._write_figure([])

    def to_records(self) -> list[Record]:
        """Return the rows of clusters.csv as dictionaries. Clusters are numbered from 1."""
        rows = map(self._build_csv_row, range(len(self.assignments)))
        return [dict(zip(CSV_COLUMNS, row, strict=True)) for row in rows]

    @validate_arguments
    def save(
        self,
        folder: PathLike,
        copies: bool = False,
        progress: Progress = ignore_progress,
        *,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write clusters.csv, clusters.png and, last, result.json. The inputs are never moved or changed.

        Args:
            folder: The output directory, which is created if necessary.
            copies: Whether to also write sorted/, with a directory of files or cut events for each cluster.
            progress: Called with the fraction of the copies that are written.
            overwrite: Whether to replace files that are not from an earlier result for these clips.

        Returns:
            The paths of the files, and of sorted/ if it was written.

        Raises:
            InputError: The directory cannot be written, or a file would be replaced without `overwrite`.
        """
        writer = ResultWriter(folder, "clustering", list(self.clips.values()), overwrite=overwrite)
        self.write_files(writer, copies, progress)
        return writer.commit_files(self.to_summary())

    def write_files(self, writer: ResultWriter, copies: bool, progress: Progress) -> None:
        """Add the files of `save`, except result.json, to `writer`."""
        writer.add_csv("clusters.csv", CSV_COLUMNS, map(self._build_csv_row, range(len(self.assignments))))
        writer.add_files(["clusters.png"], self._write_figure)
        if copies:
            writer.add_subdirectory("sorted", lambda directory: self._write_copies(directory, progress))

    def to_summary(self) -> Summary:
        """Return this task's entries of result.json."""
        return {
            "method": self.method,
            "made_with": self.made_with,
            "settings": {"k": len(self.clusters) if self.is_k_given else None},
            "seed": self.seed,
            "names": self.clip_set.names,
            "assignments": self.assignments,
            "clusters": [
                {
                    "name": cluster.name,
                    "members": cluster.members,
                    "seen": cluster.seen,
                    "heard": cluster.heard,
                }
                for cluster in self.clusters
            ],
            "agreement": [training_round.agreement for training_round in self.rounds],
            "skipped": self.skipped,
        }

    def _build_csv_row(self, index: int) -> list[str | float]:
        """Clusters are numbered from 1, as on the map."""
        file_name = self.clip_set.names[index]
        if index in self.skipped:
            return [file_name, "", "", "", "", self.skipped[index]]
        clip = self.clips[index]
        cluster_index = self.assignments[index]
        cluster_name = self.clusters[cluster_index].name
        return [file_name, round(clip.start, 3), round(clip.end, 3), cluster_index + 1, cluster_name, ""]

    def _write_copies(self, directory: Path, progress: Progress) -> None:
        digit_count = len(str(len(self.clusters)))
        for copied_count, (index, clip) in enumerate(self.clips.items(), 1):
            cluster_index = self.assignments[index]
            safe_name = " ".join(re.findall(r"\w+", self.clusters[cluster_index].name))
            cluster_directory = directory / f"{cluster_index + 1:0{digit_count}} {safe_name}"
            cluster_directory.mkdir(parents=True, exist_ok=True)
            if self.is_from_events:
                time = format_time(clip.start).replace(":", "-")
                write_video(find_unused_path(cluster_directory / f"{clip.path.stem[:100]} {time}.mp4"), clip)
            else:
                shutil.copy2(clip.path, find_unused_path(cluster_directory / clip.name))
            progress(copied_count / len(self.clips))

    def _write_previews(self, output_directory: Path) -> None:
        """Write the most typical clip of each of the largest clusters."""
        for index, cluster in enumerate(self.clusters[:MAX_PREVIEW_COUNT]):
            write_preview(output_directory / str(index), self.clips[cluster.members[0]])

    def _write_figure(self, paths: list[Path]) -> "Figure":
        return write_cluster_map(
            paths, self.describe(), self.tiles, [cluster.name for cluster in self.clusters]
        )


def _interleave_items[Item](lists: Iterable[list[Item]]) -> Iterator[Item]:
    """Yield the lists' items in round-robin order."""
    return (item for item in chain.from_iterable(zip_longest(*lists)) if item is not None)
