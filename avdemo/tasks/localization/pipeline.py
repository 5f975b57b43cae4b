"""`localize`: heatmaps for a clip of any length, one chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple, Self

import cv2
import numpy as np
import torch

from avdemo.core.task_options import MAX_TEXT_LENGTH
from avdemo.core.text import normalize_text
from avdemo.core.validation import validate_arguments
from avdemo.errors import InputError
from avdemo.features.active_speaker import SpeakerTracker
from avdemo.features.base import concatenate_features, get_analysis_rate
from avdemo.features.context_windows import ContextWindow, iter_context_windows
from avdemo.features.dense_video import DenseVideoExtractor
from avdemo.features.optical_flow import compute_grid_size, subtract_camera_flow
from avdemo.media import Clip, MediaType
from avdemo.media.borders import CroppedClip, crop_borders, uncrop_maps
from avdemo.models.base import EncoderRole
from avdemo.models.face_detector import FaceLandmarkDetector
from avdemo.models.lip_sync import LipSyncModel
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.models.sound_model import SoundModel
from avdemo.ontology.parsing import Intent, parse_query
from avdemo.progress import Progress, ignore_progress
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.localization.heatmaps import HeatmapEstimator, Heatmaps
from avdemo.tasks.localization.intermediate_maps import IntermediateMaps
from avdemo.tasks.localization.model import LOCALIZER_CLASSES, Localizer, Method
from avdemo.tasks.localization.paper_localizer import PaperLocalizer, is_paper_checkpoint
from avdemo.tasks.localization.result import Localization
from avdemo.tasks.localization.sound_spans import find_sound_spans
from avdemo.tasks.localization.sources import SLOT_COUNT, SourceSlots
from avdemo.tasks.localization.speakers import attribute_speech
from avdemo.tasks.localization.spec import LocalizationOptions
from avdemo.tasks.localization.stereo import LevelDifferenceExtractor
from avdemo.weights import WeightsSource

CustomModel = Callable[[Clip, np.ndarray], np.ndarray]
"""Given a clip and T of its times, returns (T, h, w) values from 0 to 1 over the whole upright frame."""


@validate_arguments
def localize(
    clip: Clip,
    prompt: str | None = None,
    *,
    method: Method | str = Method.hear_the_flow,
    synchrony: bool = True,
    narrow: bool = False,
    weights: WeightsSource = None,
    projection: WeightsSource = None,
    model: CustomModel | None = None,
    progress: Progress = ignore_progress,
    runtime: Runtime | None = None,
) -> Localization:
    """Find where in the frame the clip's sound comes from, or where the object that `prompt` names is.

    Args:
        clip: A video, or a photo with audio or a `prompt`.
        prompt: An English noun phrase such as "a dog", to look for instead of the sound.
        method: "hear-the-flow", or "lvs", which has no flow attention.
        synchrony: Whether to favour what moves in time with the audio. This cue is avdemo's own.
        narrow: Whether `prompt` narrows the search for the sound instead of replacing it: what it names is
            marked only while it sounds.
        weights: The output of `avdemo train` for that method: a file, a directory or a Hub repository. Or a
            .pth file of Hear The Flow's or LVS's authors, which then makes the maps.
        projection: The output of `avdemo train sound-projection`, given as `weights` is.
        model: A function that makes the maps instead. It gets the clip and T times, a few seconds at a time,
            and returns (T, h, w) values from 0 to 1 over the whole upright frame.
        progress: Called with the completed fraction. An exception that it raises cancels the work.
        runtime: The settings and encoders. By default, those of the environment variables.

    Returns:
        The sources, heatmaps and optical flow of each analysed frame.

    Raises:
        InputError: The clip has no frames, or neither audio nor a prompt, or an argument is invalid.
        ModelError: An encoder could not be downloaded or run.
    """
    pipeline = LocalizationPipeline.from_arguments(
        resolve_runtime(runtime),
        clip,
        prompt,
        method,
        weights,
        projection,
        model,
        synchrony=synchrony,
        narrow=narrow,
    )
    return pipeline.run(progress)


class LocalizationChunk(NamedTuple):
    """Consecutive frames of a `Localization`."""

    times: np.ndarray
    maps: np.ndarray
    presence: np.ndarray
    flow: np.ndarray
    is_cut: np.ndarray
    slots: SourceSlots
    owners: np.ndarray
    intermediate_maps: IntermediateMaps


@dataclass(frozen=True)
class LocalizationPipeline:
    """A validated request, with its models loaded."""

    runtime: Runtime
    clip: Clip
    prompt: str | None
    method: Method
    localizer: Localizer
    classifier: SoundModel
    custom_model: CustomModel | None
    synchrony: bool
    narrow: bool

    @classmethod
    def from_arguments(
        cls,
        runtime: Runtime,
        clip: Clip,
        prompt: str | None = None,
        method: Method | str = Method.hear_the_flow,
        weights: WeightsSource = None,
        projection: WeightsSource = None,
        custom_model: CustomModel | None = None,
        *,
        synchrony: bool = True,
        narrow: bool = False,
    ) -> Self:
        method = Method(method)
        prompt = normalize_text(prompt or "", "prompt", MAX_TEXT_LENGTH) or None
        LocalizationOptions(prompt=prompt, narrow=narrow).check_clip(clip)
        excluded_texts = parse_query(prompt).get_texts(Intent.EXCLUDE) if prompt else ()
        if excluded_texts:
            raise InputError(
                f"The prompt “{prompt}” excludes “{excluded_texts[0]}”, which Locate cannot do; "
                "name only what to find."
            )
        if weights and is_paper_checkpoint(weights):
            if prompt or custom_model:
                raise InputError(
                    "An authors' checkpoint as weights takes neither a prompt nor a model; omit them."
                )
            custom_model = PaperLocalizer(weights)
            weights = None
        localizer = runtime.load_model(LOCALIZER_CLASSES[method], weights)
        if (
            projection is None
            and localizer.config.architecture_version == 1
            and not runtime.settings.sound_model
        ):
            classifier: SoundModel = runtime.load_model(SoundClassifier)  # on whose queries it was trained
        else:
            runtime, classifier = runtime.load_sound_tagger(projection)
        return cls(runtime, clip, prompt, method, localizer, classifier, custom_model, synchrony, narrow)

    @property
    def uses_audio(self) -> bool:
        return self.narrow or not self.prompt

    @property
    def method_name(self) -> str:
        if self.custom_model:
            return getattr(self.custom_model, "__name__", type(self.custom_model).__name__)
        return self.method

    def is_first_chunk_cached(self) -> bool:
        return self.runtime.features.has_first_chunk(DenseVideoExtractor(), crop_borders(self.clip))

    def run(self, progress: Progress) -> Localization:
        clip = self.clip
        frame_count = len(clip.get_frame_times(get_analysis_rate(clip)))
        arrays: dict[str, np.ndarray] = {}  # filled in place, since concatenating would hold them twice
        slots = []
        intermediate_maps = []
        start = 0
        for chunk in self.iter_chunks():
            for name, values in chunk._asdict().items():
                if isinstance(values, np.ndarray):
                    if not start:
                        arrays[name] = np.empty((frame_count, *values.shape[1:]), values.dtype)
                    arrays[name][start : start + len(values)] = values
            slots.append(chunk.slots)
            intermediate_maps.append(chunk.intermediate_maps)
            start += len(chunk.times)
            progress(start / frame_count)
        frames = LocalizationChunk(
            **arrays,
            slots=concatenate_features(slots),
            intermediate_maps=concatenate_features(intermediate_maps),
        )
        return Localization(
            clip=clip,
            method=self.method_name,
            prompt=self.prompt,
            synchrony=self.synchrony,
            narrow=self.narrow,
            times=frames.times,
            maps=frames.maps,
            present=frames.presence,
            flow=frames.flow,
            cuts=tuple(frames.times[1:][frames.is_cut[1:]].tolist()),
            heard=find_sound_spans(frames.times, frames.slots, clip.end) if self.uses_audio else (),
            slots=frames.slots,
            owners=frames.owners,
            intermediate_maps=frames.intermediate_maps,
            made_with=self.runtime.describe_provenance(
                EncoderRole.image,
                EncoderRole.audio,
                weights=(
                    self.custom_model if isinstance(self.custom_model, PaperLocalizer) else self.localizer
                ).digest,
                projection=self.classifier.digest,
                **self._get_speaker_digests(),
            ),
        )

    def iter_chunks(self) -> Iterator[LocalizationChunk]:
        """Yield the result in order. Memory does not grow with the clip's length."""
        content = crop_borders(self.clip)
        columns, rows = compute_grid_size(self.clip.width, self.clip.height)
        speaker_tracker = self._create_speaker_tracker()
        for window, heatmaps in self._iter_heatmaps(content):
            times = window.video.times[window.center_frames]
            maps = uncrop_maps(heatmaps.maps, content, (columns, rows)).clip(0, 1)
            owners = _uncrop_owners(heatmaps, content, (columns, rows))
            slots = heatmaps.slots
            if self.custom_model:
                maps = _resize_custom_maps(self.custom_model(self.clip, times), len(times), (columns, rows))
                owners = np.zeros_like(owners)
                slots = SourceSlots.from_single_source(self.method_name, maps.max((1, 2)), maps.max((1, 2)))
            flow = _compute_display_flow(window, content, max(self.clip.width, self.clip.height))
            chunk = LocalizationChunk(
                times=times,
                maps=maps,
                presence=slots.presence.max(1),
                flow=uncrop_maps(flow, content, (columns // 2, rows // 2)),
                is_cut=window.video.is_cut[window.center_frames],
                slots=slots,
                owners=owners,
                intermediate_maps=heatmaps.intermediate_maps.uncrop_to_frame(
                    content, (columns // 2, rows // 2)
                ),
            )
            yield attribute_speech(chunk, speaker_tracker) if speaker_tracker else chunk

    @property
    def uses_speakers(self) -> bool:
        """Lip sync is a synchrony cue. A prompt or a custom model chooses the region itself."""
        is_video = self.clip.media_type is MediaType.video
        return self.synchrony and is_video and not (self.prompt or self.custom_model)

    def _create_speaker_tracker(self) -> SpeakerTracker | None:
        if not self.uses_speakers:
            return None
        return SpeakerTracker(self.runtime.features, self.clip, *self._load_speaker_models())

    def _get_speaker_digests(self) -> dict[str, str]:
        if not self.uses_speakers:
            return {}
        detector, lip_model = self._load_speaker_models()
        return {"face_detector": detector.digest, "lip_sync": lip_model.digest}

    def _load_speaker_models(self) -> tuple[FaceLandmarkDetector, LipSyncModel]:
        return self.runtime.load_model(FaceLandmarkDetector), self.runtime.load_model(LipSyncModel)

    def _iter_heatmaps(self, content: Clip) -> Iterator[tuple[ContextWindow, Heatmaps]]:
        text_embedding = None
        if self.prompt:
            text_embedding = torch.from_numpy(self.runtime.encoders.encode_visual_prompts([self.prompt]))
        estimator = HeatmapEstimator(
            self.localizer, self.classifier, self.synchrony, self.prompt, text_embedding
        )
        features = self.runtime.features
        windows = iter_context_windows(
            features,
            content,
            with_audio=self.uses_audio,
            audio_context_seconds=self.classifier.config.context_seconds,
        )
        is_stereo = self.uses_audio and content.channels == 2
        level_chunks = (
            features.iter_chunks(LevelDifferenceExtractor(), content) if is_stereo else repeat(None)
        )
        previous_labels: list[str] = []
        for window, level_differences in zip(windows, level_chunks, strict=False):
            heatmaps = estimator.compute_heatmaps(window, level_differences, previous_labels)
            previous_labels = heatmaps.slots.labels[-1].tolist()
            yield window, heatmaps


def _uncrop_owners(heatmaps: Heatmaps, content: Clip, grid_size: tuple[int, int]) -> np.ndarray:
    """Return the slot that contributes most heat to each cell of the whole frame's grid."""
    if not isinstance(content, CroppedClip):
        return heatmaps.owners
    slot_maps = np.eye(SLOT_COUNT, dtype=np.float32)[heatmaps.owners] * heatmaps.maps[..., None]
    return uncrop_maps(slot_maps, content, grid_size).argmax(-1).astype(np.uint8)


def _resize_custom_maps(output: np.ndarray, frame_count: int, grid_size: tuple[int, int]) -> np.ndarray:
    maps = np.asarray(output, np.float32)
    if maps.ndim != 3 or len(maps) != frame_count or not (maps.size and ((maps >= 0) & (maps <= 1)).all()):
        raise InputError(
            f"model returned shape {maps.shape} for {frame_count} times; return a map from 0 to 1 for each."
        )
    return np.stack([cv2.resize(heatmap, grid_size, interpolation=cv2.INTER_AREA) for heatmap in maps])


def _compute_display_flow(window: ContextWindow, clip: Clip, long_side: int) -> np.ndarray:
    """Return the center frames' flow in units of `long_side` pixels a second, on a half-size grid."""
    video = window.video
    rows, columns = video.flow.shape[1:3]
    cell_size = np.array([clip.width / columns, clip.height / rows], np.float32) / long_side
    flow = subtract_camera_flow(video.flow.astype(np.float32), video.camera)
    flow = np.stack([cv2.resize(field, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for field in flow])
    # A moving average of three, since a duplicated frame would make the arrows flicker.
    padded = np.concatenate([flow[:1], flow, flow[-1:]])
    smoothed = (padded[:-2] + padded[1:-1] + padded[2:]) / 3 * ~video.is_cut[:, None, None, None]
    return (smoothed[window.center_frames] * cell_size * get_analysis_rate(clip)).astype(np.float16)
