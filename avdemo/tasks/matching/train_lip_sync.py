"""`avdemo train lip-sync`: the lip-sync network, on unlabelled videos of one talking face."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from avdemo.errors import InputError
from avdemo.features.face_tracking import iter_tracking_frames, track_faces
from avdemo.features.face_tracks import require_video
from avdemo.features.mouth_crops import crop_mouth
from avdemo.features.speech_embeddings import get_frame_range
from avdemo.media import Clip, load
from avdemo.models.base import SAMPLE_RATE
from avdemo.models.face_detector import FaceLandmarkDetector
from avdemo.models.lip_sync import MOUTH_FRAME_RATE, LipSyncConfig, LipSyncModel, compute_log_mel
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.settings import ASSETS
from avdemo.tasks.matching.lip_scores import compute_frame_delay
from avdemo.training.artifacts import save_trained_model
from avdemo.training.dataset import (
    DatasetItem,
    ExampleArrays,
    ExampleStore,
    SortedGroupSplit,
    read_example,
    require_split_sizes,
    scan_dataset,
    split_by_group,
)
from avdemo.training.lip_sync import MIN_TAKE_FRAMES, fit_lip_sync_model
from avdemo.training.lip_sync_alignment import Take
from avdemo.training.trainer import WORK_DIRECTORY_NAME

EXAMPLE_VERSION = 1
MAX_TAKE_SECONDS = 20  # from the start of each video
SPLIT_POLICY = SortedGroupSplit(divisor=7)
SPEAKERS_PER_BATCH = 4
BACKGROUND_DIRECTORY = ASSETS / "sounds"  # music and noise to mix in
MIN_BACKGROUND_SECONDS = 4
MAX_BACKGROUND_SECONDS = 6

logger = logging.getLogger(__name__)


def train_lip_sync(
    data_directories: Sequence[Path],
    output_directory: Path,
    steps: int = 3000,
    seed: int = 0,
    runtime: Runtime | None = None,
) -> Path:
    """Train from scratch, and return the weights' path.

    An interrupted run resumes from its checkpoints in `output_directory`.
    """
    runtime = resolve_runtime(runtime)
    detector = runtime.load_model(FaceLandmarkDetector)
    store = ExampleStore(output_directory / WORK_DIRECTORY_NAME)
    takes: dict[DatasetItem, Take] = {}
    exclusions = []
    for item in tqdm(scan_dataset(data_directories), "Cropping mouths", disable=None):
        if item.split == "test":
            exclusions.append(f'{item.path.name} has the split "test".')
            continue
        try:
            takes[item] = _load_take(item, detector, store)
        except InputError as error:
            logger.warning("Skipped: %s", error)
            exclusions.append(str(error))
    train, validation = split_by_group(list(takes), SPLIT_POLICY)
    require_split_sizes(len(train), len(validation), exclusions)
    torch.manual_seed(seed)
    model = LipSyncModel(LipSyncConfig())
    report = fit_lip_sync_model(
        model,
        [takes[item] for item in train],
        [takes[item] for item in validation],
        torch.cat(list(_iter_backgrounds()), 1),
        output_directory=output_directory,
        steps=steps,
        speakers_per_batch=SPEAKERS_PER_BATCH,
        seed=seed,
        device=runtime.devices.local_device,
    )
    metadata = {
        "videos": len(train),
        "validation_videos": len(validation),
        "seed": seed,
        "training": report.to_metadata(),
    }
    return save_trained_model(model.cpu(), output_directory, runtime.encoders, metadata)


def _load_take(item: DatasetItem, detector: FaceLandmarkDetector, store: ExampleStore) -> Take:
    clip = load(item.path, end=MAX_TAKE_SECONDS)
    require_video(clip)
    clip.require_audio()
    name = f"{LipSyncModel.model_type}-{clip.visual_id}-{EXAMPLE_VERSION}-{detector.digest}"
    (path,) = store.get_or_build([name], lambda: [_build_example(clip, detector)])
    example = read_example(path)
    is_in_sync = item.row is not None and item.row.extra_fields.get("in_sync") is True
    return Take(item.group, example["crops"].byte(), example["log_mel"].half(), is_in_sync)


def _build_example(clip: Clip, detector: FaceLandmarkDetector) -> ExampleArrays:
    """Return the mouth crops of the longest face track, and the audio of the times that they show."""
    tracklets = track_faces(iter_tracking_frames(clip, get_frame_range(clip)), detector, crop_mouth)
    tracklet = max(tracklets, key=lambda tracklet: len(tracklet.crops), default=None)
    if tracklet is None or len(tracklet.crops) < MIN_TAKE_FRAMES:
        raise InputError(f"{clip.name} shows no face for {MIN_TAKE_FRAMES / MOUTH_FRAME_RATE:g} s in a row.")
    first_sample = round((tracklet.first_index / MOUTH_FRAME_RATE - compute_frame_delay(clip)) * SAMPLE_RATE)
    start = first_sample / SAMPLE_RATE
    samples = clip.sound(SAMPLE_RATE, start, start + len(tracklet.crops) / MOUTH_FRAME_RATE)
    return {"crops": np.array(tracklet.crops), "log_mel": compute_log_mel(samples).half().numpy()}


def _iter_backgrounds() -> Iterator[torch.Tensor]:
    for path in sorted(BACKGROUND_DIRECTORY.rglob("*.opus")):
        clip = load(path, end=MAX_BACKGROUND_SECONDS)
        if clip.duration >= MIN_BACKGROUND_SECONDS:
            yield compute_log_mel(clip.sound(SAMPLE_RATE))
