"""Embeddings of many clips, of which an unreadable one is skipped with its reason."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from avdemo.core.filesystem import get_relative_names
from avdemo.errors import InputError
from avdemo.features.clip_embedding import ClipEmbedding, ClipEmbeddingExtractor
from avdemo.features.store import FeatureStore
from avdemo.media import Clip, PathLike, find_media, load
from avdemo.progress import Progress

MAX_LISTED_FILES = 10
MAX_DESCRIBED_TRACKS = 3

ClipInputs = Clip | PathLike | Iterable[Clip | PathLike]
"""Clips, files or directories, or one of them."""


@dataclass(frozen=True)
class ClipSet:
    """Indices count every input, whether it was skipped or not."""

    clips: dict[int, Clip]
    embeddings: list[ClipEmbedding] = field(repr=False)  # one for each of `clips`
    skipped: dict[int, str]  # the reason
    names: list[str]  # of every input: its path from the deepest directory that contains them all

    @classmethod
    def from_inputs(cls, store: FeatureStore, inputs: list[Clip | Path], progress: Progress) -> Self:
        paths = [item.path if isinstance(item, Clip) else item for item in inputs]
        clip_set = cls({}, [], {}, get_relative_names(paths))
        loaded_clips: dict[int, Clip] = {}

        def load_input(index: int, item: Clip | Path) -> Clip | InputError:
            try:
                loaded_clips[index] = item if isinstance(item, Clip) else load(item)
            except InputError as error:
                return error
            return loaded_clips[index]

        clips = map(load_input, range(len(inputs)), inputs)
        for index, embedding in enumerate(store.extract_many(ClipEmbeddingExtractor(), clips)):
            if isinstance(embedding, InputError):
                clip_set.skipped[index] = str(embedding)
            elif len(embedding.frames) or len(embedding.audio):
                clip_set.clips[index] = loaded_clips[index]
                clip_set.embeddings.append(embedding)
            else:
                clip_set.skipped[index] = (
                    f"{paths[index].name} is silent and has no video; choose another file."
                )
            progress((index + 1) / len(inputs))
        return clip_set

    def describe_skipped(self) -> str:
        """Return why files were skipped, with a leading space, to follow a sentence."""
        reasons = list(self.skipped.values())
        if not reasons:
            return ""
        if len(reasons) == 1:
            return f" Skipped: {reasons[0]}"
        text = f" Skipped {len(reasons)} files: {' '.join(reasons[:MAX_LISTED_FILES])}"
        unlisted_count = len(reasons) - MAX_LISTED_FILES
        return f"{text} And {unlisted_count} more." if unlisted_count > 0 else text

    def describe_audio_tracks(self) -> str:
        """Return which track was used of each file that has several, with a leading space."""
        sentences = dict.fromkeys(
            f" {self.names[index]}: {clip.describe_audio_track()}"
            for index, clip in self.clips.items()
            if clip.describe_audio_track()
        )
        if len(sentences) > MAX_DESCRIBED_TRACKS:
            return f" {len(sentences)} files have several audio tracks; result.json names each one used."
        return "".join(sentences)


def expand_inputs(inputs: ClipInputs, max_count: int) -> list[Clip | Path]:
    """Return each clip and file in order, with each directory replaced by its sorted media files."""
    items: list[Clip | Path] = []
    for item in inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]:
        if isinstance(item, Clip):
            items.append(item)
        elif isinstance(item, str | os.PathLike):
            items += find_media(item) if Path(item).is_dir() else [Path(item)]
        else:
            raise InputError(f"clips must be clips from avdemo.load or paths, got {item!r}.")
    if len(items) > max_count:
        raise InputError(f"{len(items):,} clips are over the limit of {max_count:,}; choose fewer.")
    return items
