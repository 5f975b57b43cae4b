"""QVHighlights by captions: its windows and saliency scores, with a caption in place of each 2 s of video.

The models read only similarities, so a query's similarity to the captions stands in for that to the frames.
"""

import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import gaussian_filter1d

from avdemo.core.vectors import normalize_vectors
from avdemo.errors import InputError
from avdemo.features.phrases import embed_sentences
from avdemo.features.store import FeatureStore
from avdemo.models.base import Encoders
from avdemo.models.uboco import EventEncoderConfig
from avdemo.tasks.grounding.proposals import QuerySimilarity
from avdemo.tasks.grounding.self_similarity import center_embeddings, compute_novelty

DIRECTORY_NAME = "qvhighlights"
LABEL_SUFFIX = ".ndjson"  # not .jsonl, which the trainers would read as manifests
CAPTION_SECONDS = 2.0
MAX_CAPTION_WORDS = 20
SAMPLE_VIDEO_COUNT = 400  # of each file, whose captions are embedded as sentences: about a second for each
VALIDATION_VIDEO_COUNT = 200  # the first of those in the benchmark's validation file; the rest is trained on
# These map cosines between texts to the scale of the image encoder. They are the best for the event scorer.
SIMILARITY_SCALE = 0.12
PEAK_WEIGHT = 0.55  # the threshold lies this far from a video's mean cosine towards its highest
NOVELTY_RANGE = (0.2, 1.1)  # over which an edge's strength rises from 0 to 1


@dataclass(frozen=True, eq=False)
class CaptionedQuery:
    text: str
    video_id: str
    windows: np.ndarray  # (n, 2) seconds
    captions: list[str]  # K of CAPTION_SECONDS each
    ratings: np.ndarray  # (K, annotators) saliency from 0 to 4; 0 outside the windows


class CaptionEmbeddings(NamedTuple):
    query: np.ndarray  # (D,)
    captions: np.ndarray  # (K, D)

    @classmethod
    def from_sentences(cls, query: CaptionedQuery, store: FeatureStore) -> Self:
        return cls(store.encoders.encode_sentences([query.text])[0], embed_sentences(store, query.captions))

    def compute_similarity(self, config: EventEncoderConfig) -> QuerySimilarity:
        cosines = self.captions @ self.query
        peak = gaussian_filter1d(cosines, 1).max()
        reference = cosines.mean() + PEAK_WEIGHT * (peak - cosines.mean())
        edges = np.arange(len(cosines) + 1) * CAPTION_SECONDS
        novelty = compute_novelty(center_embeddings(self.captions), radius=3)
        return QuerySimilarity(
            config=config,
            edges=edges,
            edge_strengths=np.interp(novelty, NOVELTY_RANGE, [0, 1]),
            scene_similarity=config.match_threshold + SIMILARITY_SCALE * (cosines - reference),
            threshold=config.match_threshold,
            action_times=edges[1:] - CAPTION_SECONDS / 2,
            action_similarity=SIMILARITY_SCALE * cosines,
            action_embeddings=self.captions,
            motion_times=np.empty(0),
            motion=np.empty(0),
        )


def find_caption_directory(sources: Iterable[Path]) -> Path | None:
    """Return the first of `sources`, or of their subdirectories, that is named DIRECTORY_NAME."""
    paths = (path for source in sources for path in (source, source / DIRECTORY_NAME))
    return next((path for path in paths if path.name == DIRECTORY_NAME and path.is_dir()), None)


def read_captioned_queries(directory: Path, split: str) -> list[CaptionedQuery]:
    """Return a split's queries in a fixed pseudo-random order of their videos.

    The benchmark's training videos have no captions, so "train" and "val" divide its validation file.
    "test" is a sample of SAMPLE_VIDEO_COUNT videos.
    """
    name = "test" if split == "test" else "val"
    try:
        rows = _parse_lines((directory / f"{name}{LABEL_SUFFIX}").read_bytes())
        files = dict(_iter_caption_files(directory, name))
        video_ids = sorted(files, key=lambda video_id: (zlib.crc32(video_id.encode()), video_id))
        selection = {
            "train": slice(VALIDATION_VIDEO_COUNT, None),
            "val": slice(VALIDATION_VIDEO_COUNT),
            "test": slice(SAMPLE_VIDEO_COUNT),
        }[split]
        ranks = {video_id: rank for rank, video_id in enumerate(video_ids[selection])}
        rows = sorted((row for row in rows if row["vid"] in ranks), key=lambda row: ranks[row["vid"]])
        return [_parse_query(row, files[row["vid"]]) for row in rows]
    except (OSError, KeyError, IndexError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{directory} is not QVHighlights by captions ({error!r}); "
            "assemble it with python -m tools.datasets DATA --only qvhighlights."
        ) from error


def iter_word_embeddings(
    queries: Sequence[CaptionedQuery], encoders: Encoders
) -> Iterator[CaptionEmbeddings]:
    """Embed each text as the sum of its words' embeddings, weighted by inverse document frequency.

    This is a second, noisier encoder, which costs about 1% of embedding every caption as a sentence.
    """
    texts = {text for query in queries for text in (query.text, *query.captions)}
    words_by_text = {text: re.findall(r"[^\W\d]+", text.casefold()) for text in texts}
    counts = Counter(word for words in words_by_text.values() for word in set(words))
    vocabulary = sorted(counts, key=lambda word: (len(word), word))
    embeddings = encoders.encode_sentences(vocabulary)
    weights = np.log1p(len(texts) / np.array([counts[word] for word in vocabulary], np.float32))
    vectors = normalize_vectors(embeddings - embeddings.mean(0)) * weights[:, None]
    rows = {word: row for row, word in enumerate(vocabulary)}

    def embed_text(text: str) -> np.ndarray:
        return vectors[[rows[word] for word in words_by_text[text]]].sum(0)

    for query in queries:
        unit_vectors = normalize_vectors(np.array([*map(embed_text, (query.text, *query.captions))]))
        yield CaptionEmbeddings(unit_vectors[0], unit_vectors[1:])


def _iter_caption_files(directory: Path, name: str) -> Iterator[tuple[str, bytes]]:
    """Yield each video's ID and captions. They are published as an archive or as a directory."""
    archive_path = directory / f"{name}.zip"
    root = zipfile.Path(archive_path) if archive_path.exists() else directory
    for path in (root / name).iterdir():
        yield path.stem, path.read_bytes()


def _parse_lines(content: bytes) -> list[dict]:
    return [json.loads(line) for line in content.splitlines() if line.strip()]


def _parse_query(row: dict, caption_file: bytes) -> CaptionedQuery:
    captions = [
        " ".join(line["description"].split()[:MAX_CAPTION_WORDS]) for line in _parse_lines(caption_file)
    ]
    scores = np.array(row["saliency_scores"])
    indices = np.array(row["relevant_clip_ids"])
    has_caption = indices < len(captions)
    ratings = np.zeros((len(captions), scores.shape[1]))
    ratings[indices[has_caption]] = scores[has_caption]
    return CaptionedQuery(
        row["query"], row["vid"], np.array(row["relevant_windows"], float), captions, ratings
    )
