"""AVSA's examples: 360° videos as recorded, and scenes simulated from flat videos and panoramic photos."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import trange

from avdemo.errors import InputError
from avdemo.features.base import Arrays, PreparedChunk
from avdemo.features.batching import run_requests
from avdemo.features.store import FeatureStore
from avdemo.media import Clip, MediaType, load
from avdemo.media.ambisonics import AmbisonicTrack
from avdemo.media.equirectangular import Panorama
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.tasks.spatial import simulation
from avdemo.tasks.spatial.audio_features import BeamFeatures, prepare_beams
from avdemo.tasks.spatial.model import AvsaModel
from avdemo.tasks.spatial.tokens import build_tokens
from avdemo.tasks.spatial.visual_features import RingFeatures, prepare_ring
from avdemo.tasks.spatial.windows import ALIGNMENT_WINDOW_SECONDS, iter_alignment_windows
from avdemo.training.dataset import MIN_SPLIT_SIZE, DatasetSplits, ExampleArrays, ExampleStore, scan_dataset
from avdemo.training.video_dataset import VideoExamples, load_video_dataset

EXAMPLE_VERSION = 1  # part of the examples' names; incrementing it also restarts existing checkpoints
TOKEN_ARRAY_KEYS = ("seen", "heard", "sources")  # the stored names of the fields of `ViewpointTokens`
MAX_WINDOWS_PER_VIDEO = 8
SCENES_PER_CLIP = 3
SOUND_FIELDS_PER_SCENE = 3
PROBE_SAMPLE_RATE = 8000


@dataclass(frozen=True)
class ExampleBuilder:
    features: FeatureStore
    store: ExampleStore
    classifier: SoundClassifier
    model: AvsaModel
    seed: int

    def iter_video_examples(self, clip: Clip) -> Iterator[Path]:
        """Yield the examples of a 360° video. For a flat video, yield its path as a placeholder."""
        track = _find_ambisonic_track(clip)
        if not track:
            yield clip.path
            return
        starts = np.arange(0, max(clip.end - ALIGNMENT_WINDOW_SECONDS / 2, 1), ALIGNMENT_WINDOW_SECONDS)
        starts = starts[:: -(-len(starts) // MAX_WINDOWS_PER_VIDEO)]
        for window in iter_alignment_windows(self.features, Panorama.from_clip(clip), track, starts):
            name = self._build_name(f"{clip.visual_id} {window.start}")
            yield self.store.write_example(name, self._build_arrays(window.ring, window.beams))

    def simulate_scene(self, clips: list[Clip], panoramas: list[Clip], scene_index: int) -> VideoExamples:
        """Return examples that share their frames and differ in their sound field."""
        rng = np.random.default_rng([self.seed, scene_index])
        panorama = panoramas[rng.integers(len(panoramas))]
        placements = simulation.sample_placements(clips, ALIGNMENT_WINDOW_SECONDS, rng)

        def iter_examples() -> Iterator[ExampleArrays]:
            background = simulation.sample_background(panorama, rng)
            frames = simulation.render_frames(background, placements, ALIGNMENT_WINDOW_SECONDS)
            patch_size = self.features.encoders.image.patch_size
            ring = RingFeatures(**self._encode_chunk(prepare_ring(list(frames), patch_size)))
            for _ in range(SOUND_FIELDS_PER_SCENE):
                sources = simulation.sample_sources(placements, clips, rng)
                sound_field = simulation.render_sound_field(sources, ALIGNMENT_WINDOW_SECONDS, rng)
                yield self._build_arrays(ring, BeamFeatures(**self._encode_chunk(prepare_beams(sound_field))))

        clip_ids = [placement.clip.visual_id for placement in placements]
        scene_id = f"{self.seed} {scene_index} {len(clips)} {panorama.visual_id} {clip_ids}"
        names = [self._build_name(f"{scene_id} {index}") for index in range(SOUND_FIELDS_PER_SCENE)]
        return VideoExamples(panorama, self.store.get_or_build(names, iter_examples))

    def _encode_chunk(self, chunk: PreparedChunk) -> Arrays:
        """Simulated scenes bypass the feature cache, since their examples are stored."""
        return chunk.build_arrays(*run_requests(self.features.encoders, chunk.requests))

    def _build_name(self, content_id: str) -> str:
        axes_bytes = self.model.semantic_axes.half().numpy().tobytes()
        identity = f"{EXAMPLE_VERSION} {self.classifier.digest} {axes_bytes!r} {content_id}"
        return f"{self.model.model_type}-{hashlib.sha256(identity.encode()).hexdigest()[:24]}"

    def _build_arrays(self, ring: RingFeatures, beams: BeamFeatures) -> ExampleArrays:
        tokens = build_tokens(ring, beams, self.classifier, self.model)
        return {key: tensor.half().numpy() for key, tensor in zip(TOKEN_ARRAY_KEYS, tokens, strict=True)}


def load_dataset(data_directories: Sequence[Path], builder: ExampleBuilder) -> DatasetSplits[VideoExamples]:
    """Build the examples. Flat videos are replaced by scenes that use only videos of the same split."""
    items = scan_dataset(data_directories)
    panoramas = load_panoramas([item.path for item in items if item.split != "test"])
    video_splits = load_video_dataset(items, builder.iter_video_examples, "an audible sound field")
    splits = DatasetSplits[VideoExamples]([], [])
    flat_count = 0
    for videos, examples in zip(video_splits, splits, strict=True):
        flat_clips = [video.clip for video in videos if video.example_paths == [video.clip.path]]
        flat_count += len(flat_clips)
        examples += [video for video in videos if video.clip not in flat_clips]
        if panoramas and len(flat_clips) > 1:
            scene_indices = trange(SCENES_PER_CLIP * len(flat_clips), desc="Simulating", disable=None)
            examples += [builder.simulate_scene(flat_clips, panoramas, index) for index in scene_indices]
    if min(map(len, splits)) < MIN_SPLIT_SIZE:
        raise InputError(
            f"{flat_count} of the {sum(map(len, video_splits))} videos have no ambisonic audio. Those are "
            f"used only with an equirectangular photo (found {len(panoramas)}), and only if the training or "
            f"validation set has at least 2 of them. Add a photo or more videos."
        )
    return splits


def load_panoramas(paths: Sequence[Path]) -> list[Clip]:
    """Return the monoscopic equirectangular photos among `paths`."""
    panoramas = []
    for path in paths:
        with suppress(InputError):
            clip = load(path)
            if clip.media_type is MediaType.photo and not Panorama.from_clip(clip).is_stacked:
                panoramas.append(clip)
    return panoramas


def _find_ambisonic_track(clip: Clip) -> AmbisonicTrack | None:
    try:
        track = AmbisonicTrack.from_clip(clip)
        # Only the samples distinguish 5.1 surround from ambisonics that are packed as 5.1.
        track.read_samples(PROBE_SAMPLE_RATE, 0, ALIGNMENT_WINDOW_SECONDS)
    except InputError:
        return None
    return track
