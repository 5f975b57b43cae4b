"""The inputs of the benchmark: videos of each size, and large clip sets with cached features."""

import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from itertools import chain, cycle, islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from avdemo.bench.measurement import measure_seconds
from avdemo.media import Clip, load, write_video
from avdemo.media.ambisonics import AmbisonicTrack
from avdemo.media.equirectangular import Panorama
from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.media.spherical_writer import write_spherical_video
from avdemo.media.synthetic import write_looped, write_phone_video
from avdemo.media.video_decoder import Video
from avdemo.media.writers import write_frames
from avdemo.settings import ASSETS

if TYPE_CHECKING:
    from avdemo.features.clip_embedding import ClipEmbedding
    from avdemo.features.store import FeatureStore

EXAMPLES = ASSETS / "examples"
SPHERICAL_EXAMPLE = "meadow-360"
SECONDS_BY_SIZE = {"short": 10, "4k": 10, "long": 600}
FRAME_RATE = 25
LOOP_SECONDS = 10  # encoded once and then repeated
PHONE_LOOP_SECONDS = 2

SAMPLER_SCENE_SECONDS = 3
SET_CLIP_SECONDS = 10
MAX_ENCODED_SET_CLIPS = 40
EMBEDDING_NOISE_SCALE = 0.2  # the standard deviation of each feature's multiplier


def get_benchmark_video(example: str, size: str, cache_directory: Path) -> Path:
    """Return a video in 720p25 or a phone's 4K with motion in every frame, which is made on first use."""
    path = cache_directory / "bench" / f"{example}-{size}.mp4"
    if not path.exists():
        print(f"Making {path.name}", file=sys.stderr)
        write_loop = _write_spherical_loop if example == SPHERICAL_EXAMPLE else _write_flat_loop
        with tempfile.TemporaryDirectory() as directory:
            write_loop(path, load(EXAMPLES / f"{example}.mp4"), size, Path(directory))
    return path


def create_uncached_copy(path: Path, directory: Path) -> Path:
    """Copy an MP4 file and append a `free` box of random bytes, which changes its content hash."""
    copy_path = directory / uuid.uuid4().hex / path.name
    copy_path.parent.mkdir(parents=True)
    with shutil.copyfile(path, copy_path).open("ab") as file:
        file.write(b"\0\0\0\x18free" + uuid.uuid4().bytes)
    return copy_path


def write_clip_set(directory: Path, clip_count: int) -> list[Path]:
    """Write overlapping spans of the sampler example, each of which starts at another scene."""
    paths = [directory / f"{index}.mp4" for index in range(clip_count)]
    for index, path in enumerate(paths):
        start = SAMPLER_SCENE_SECONDS * index
        write_video(
            path, load(EXAMPLES / "sampler.mp4", start=start, end=start + SET_CLIP_SECONDS), fast=True
        )
    return paths


def write_cached_clip_set(directory: Path, clip_count: int, store: "FeatureStore") -> float:
    """Write a clip set and cache its embeddings. Return the median seconds that embedding one clip took.

    Only MAX_ENCODED_SET_CLIPS are encoded. The others are copies with perturbed embeddings.
    """
    from avdemo.features.clip_embedding import ClipEmbeddingExtractor

    def embed_clip(path: Path) -> "ClipEmbedding":
        return store.extract_single(ClipEmbeddingExtractor(), load(path))

    paths = write_clip_set(directory, min(clip_count, MAX_ENCODED_SET_CLIPS))
    durations = [measure_seconds(partial(embed_clip, path)) for path in paths]
    originals = [(path, embed_clip(path)) for path in paths]
    rng = np.random.default_rng(0)
    for path, embedding in islice(cycle(originals), clip_count - len(paths)):
        _cache_perturbed_embedding(store, load(create_uncached_copy(path, directory)), embedding, rng)
    return float(np.median(durations))


def _cache_perturbed_embedding(
    store: "FeatureStore", clip: Clip, embedding: "ClipEmbedding", rng: np.random.Generator
) -> None:
    from avdemo.features.base import PreparedChunk
    from avdemo.features.clip_embedding import ClipEmbeddingExtractor

    def perturb_values(values: np.ndarray) -> np.ndarray:
        return (values * rng.normal(1, EMBEDDING_NOISE_SCALE, values.shape)).astype(np.float16)

    arrays = {
        "frames": perturb_values(embedding.frames),
        "audio": perturb_values(embedding.audio),
        "thumbnail": np.frombuffer(embedding.thumbnail, np.uint8),
    }

    class PrecomputedExtractor(ClipEmbeddingExtractor):
        """Has the cache key of its base class."""

        def prepare_chunks(self, *arguments: Any, **keywords: Any) -> Iterator[PreparedChunk]:
            yield PreparedChunk((), lambda: arrays)

    store.extract_single(PrecomputedExtractor(), clip)


def _write_flat_loop(path: Path, source: Clip, size: str, work_directory: Path) -> None:
    images = cycle(frame.pixels for frame in source.frames(FRAME_RATE, (1280, 720)))
    waveform = np.resize(source.sound(OUTPUT_SAMPLE_RATE), OUTPUT_SAMPLE_RATE * LOOP_SECONDS)
    segment_path = work_directory / "segment.mp4"
    segment_seconds = PHONE_LOOP_SECONDS if size == "4k" else LOOP_SECONDS
    if size == "4k":
        write_phone_video(segment_path, images, segment_seconds)
    else:
        frame_count = segment_seconds * FRAME_RATE
        write_frames(segment_path, islice(images, frame_count), frame_count, Fraction(FRAME_RATE), waveform)
    _repeat_segment(path, segment_path, segment_seconds, SECONDS_BY_SIZE[size], waveform)


def _write_spherical_loop(path: Path, source: Clip, size: str, work_directory: Path) -> None:
    span = load(source.path, end=LOOP_SECONDS)
    segment_path = work_directory / "segment.mp4"
    frame_size = (3840, 1920) if size == "4k" else (1920, 960)
    write_video(segment_path, span, size=frame_size, rate=Fraction(FRAME_RATE))
    flat_path = work_directory / "flat.mp4"
    total_seconds = SECONDS_BY_SIZE[size]
    _repeat_segment(flat_path, segment_path, LOOP_SECONDS, total_seconds, span.sound(OUTPUT_SAMPLE_RATE))
    audio_blocks = (
        block
        for _ in range(total_seconds // LOOP_SECONDS)
        for block in AmbisonicTrack.from_clip(span).iter_blocks(OUTPUT_SAMPLE_RATE)
    )
    write_spherical_video(path, Panorama(load(flat_path), is_stacked=False), audio_blocks)


def _repeat_segment(
    path: Path, segment_path: Path, segment_seconds: int, total_seconds: int, waveform: np.ndarray
) -> None:
    video = load(segment_path).picture
    assert isinstance(video, Video)
    loop_blocks = np.split(waveform[None], LOOP_SECONDS, 1)
    audio_blocks = chain.from_iterable(repeat(loop_blocks, total_seconds // LOOP_SECONDS))
    write_looped(path, video.track, segment_seconds, total_seconds // segment_seconds, audio_blocks)
