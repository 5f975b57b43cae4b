"""The labelled files and texts of a split, as the scores of the probes."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from avdemo.errors import InputError
from avdemo.media import load
from avdemo.runtime import Runtime
from avdemo.tasks.emotion.dataset import (
    LabeledItem,
    load_labeled_items,
)
from avdemo.tasks.emotion.features import ClipFeatures, extract_clip_features
from avdemo.tasks.emotion.inputs import FeatureType, Modality, ProbeScores
from avdemo.tasks.emotion.model import EmotionModel
from avdemo.tasks.emotion.scoring import ClipScores
from avdemo.tasks.emotion.utterances import embed_texts


@dataclass(frozen=True)
class EvaluationSubset:
    name: str
    items: list[LabeledItem]
    videos: list[ProbeScores]

    @property
    def label_indices(self) -> np.ndarray:
        return np.array([item.label_index for item in self.items])

    @property
    def has_valence(self) -> bool:
        return all(item.valence is not None for item in self.items)

    @property
    def has_sentiment(self) -> bool:
        return all(item.sentiment is not None for item in self.items)


def load_subsets(
    runtime: Runtime, model: EmotionModel, directory: Path, split: str
) -> list[EvaluationSubset]:
    """Return a subset for each collection. A file without a split is in every split."""
    items_by_collection = defaultdict[Path, list[LabeledItem]](list)
    for item in load_labeled_items([directory]):
        if item.split in (split, None) and (item.is_gradable or item.valence is not None):
            items_by_collection[item.subset].append(item)
    if not items_by_collection:
        raise InputError(f"{directory} has no labelled file of the split {split}.")
    collections = list(items_by_collection)
    names = [
        f"{items[0].collection.name}, text only" if items[0].is_text_only else collection.name
        for collection, items in items_by_collection.items()
    ]
    if len(set(names)) < len(names):
        names = [collection.relative_to(directory).as_posix() for collection in collections]
    return [
        EvaluationSubset(name, items, score_items(runtime, model, items))
        for name, items in zip(names, items_by_collection.values(), strict=True)
    ]


def score_items(runtime: Runtime, model: EmotionModel, items: list[LabeledItem]) -> list[ProbeScores]:
    """A file is transcribed as by `read_emotion`, even if its row has a text."""
    if not (items and items[0].is_text_only):
        return [
            score_file(runtime, model, item.path, item.modalities).combined
            for item in tqdm(items, "Extracting features", disable=None, leave=False)
        ]
    embeddings = embed_texts(runtime.features, [item.text for item in items]).embeddings
    videos = []
    for scores in model.score_features(FeatureType.words, embeddings):
        features = ClipFeatures(np.array([0.0, 1.0]))
        features.fill_words(scores)
        videos.append(ClipScores(features).combined)
    return videos


def score_file(
    runtime: Runtime, model: EmotionModel, path: Path, modalities: tuple[Modality, ...]
) -> ClipScores:
    return ClipScores(
        extract_clip_features(runtime, model.config, load(path), modalities, model.score_features)
    )
