"""One chunk's sources and heatmaps, from its features and those of its neighbours."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit

from avdemo.core.concurrency import limit_native_threads
from avdemo.core.signal import smoothstep
from avdemo.features.context_windows import ContextWindow
from avdemo.features.dense_video import VideoFeatures
from avdemo.models.sound_model import SoundModel
from avdemo.tasks.localization.candidates import find_candidates
from avdemo.tasks.localization.intermediate_maps import IntermediateMaps, select_sample_indices
from avdemo.tasks.localization.keyframe_scores import VisualEvidence, score_keyframe
from avdemo.tasks.localization.model import Localizer
from avdemo.tasks.localization.outlines import outline_sources
from avdemo.tasks.localization.presence import predict_sources
from avdemo.tasks.localization.propagation import compute_keyframe_weights, propagate_maps
from avdemo.tasks.localization.sound_spans import MIN_SPAN_ACTIVITY
from avdemo.tasks.localization.sources import SLOT_COUNT, UNKNOWN_LABEL, SourceSlots
from avdemo.tasks.localization.stereo import attenuate_quieter_side
from avdemo.tasks.localization.synchrony import REGION_SIDE, compute_sync_maps

VISIBLE_PRESENCE_RANGE = (0.25, 0.6)  # over which the heatmap fades in
MIN_GAIN = 0.02  # of the heatmap when the source is out of view: invisible, but still a ranking of positions
MIN_RESTORED_PEAK = 0.6  # blending lowers a map's peak, which is restored to 1 from this value on
MIN_RELATIVE_GAIN = 0.75  # of a source that is far weaker than another, so that the strongest has the maximum
GAMMA = 1.7  # puts a value of 0.5 near an object's edge
PROMPT_REGION_RANGE = (0.4, 0.75)  # of the prompt's map, over which a cell becomes part of the named object
PROMPT_OVERLAP_RANGE = (0.7, 0.9)  # of a source's peak on that object, over which the object is the source


@dataclass(frozen=True)
class Heatmaps:
    maps: np.ndarray  # (T, H, W) from 0 to 1
    owners: np.ndarray  # (T, H, W) uint8 slot index of each cell
    slots: SourceSlots
    intermediate_maps: IntermediateMaps


@dataclass(frozen=True)
class _SearchTargets:
    """S things to map in T center frames, from J keyframes."""

    labels: list[str]
    activity: np.ndarray  # (T, S)
    in_view: np.ndarray  # (T, S)
    strengths: np.ndarray  # (T, S) of `SourcePredictions`
    posteriors: torch.Tensor  # (J, S, L)
    sync_gates: np.ndarray  # (J, S)
    refinement_weight: float


@dataclass(frozen=True)
class HeatmapEstimator:
    """Localizes a window's audio; a prompt if there is no audio; and with both, the audio on the prompt."""

    localizer: Localizer
    classifier: SoundModel
    synchrony: bool
    prompt: str | None = None
    text_embedding: torch.Tensor | None = None  # (1, D) of `prompt`

    @torch.inference_mode()
    @limit_native_threads()
    def compute_heatmaps(
        self, window: ContextWindow, level_differences: np.ndarray | None, previous_labels: Collection[str]
    ) -> Heatmaps:
        """`level_differences` are the center frames', and `previous_labels` the sources just before them."""
        evidence = self.compute_evidence(window.video)
        sync_maps = self.compute_sync_maps(window)
        if window.audio:
            targets = self._find_sound_targets(window, evidence, sync_maps, previous_labels)
        else:
            targets = self._build_prompt_target(window, evidence)
        maps, intermediate_maps = self._map_targets(window, evidence, targets, sync_maps)
        in_view = targets.in_view
        if window.audio and self.prompt:
            maps, in_view = self._narrow_to_prompt(window, evidence, targets, maps)
        if level_differences is not None:
            maps = attenuate_quieter_side(maps, level_differences)

        gains = _compute_gains(targets.activity, in_view, targets.strengths)
        maps = maps**GAMMA * gains[..., None, None].astype(np.float32)
        union = maps.max(1)
        owners = np.zeros(union.shape, np.uint8)
        for slot_index in range(1, len(targets.labels)):  # several times as fast as argmax on this axis
            owners[(maps[:, slot_index] == union) & (union > 0)] = slot_index
        slots = SourceSlots.from_sources(targets.labels, targets.activity, targets.activity * in_view)
        return Heatmaps(union.clip(0, 1), owners, slots, intermediate_maps)

    def compute_evidence(self, video: VideoFeatures) -> VisualEvidence:
        """A user's prompt is the last of the evidence's prompts."""
        embeddings: torch.Tensor = self.classifier.prompt_embeddings
        if self.text_embedding is not None:
            embeddings = torch.cat([embeddings, self.text_embedding])
        return VisualEvidence.from_video(video, embeddings, self.classifier, self.localizer.config)

    def compute_sync_maps(self, window: ContextWindow) -> np.ndarray | None:
        """Return the keyframes' synchrony maps, or None if the cue is off or has no input."""
        video = window.video
        if not (self.synchrony and window.audio and self.localizer.synchrony and video.residual.any()):
            return None
        return compute_sync_maps(video, video.is_keyframe, window.audio, self.localizer.synchrony)

    def _find_sound_targets(
        self,
        window: ContextWindow,
        evidence: VisualEvidence,
        sync_maps: np.ndarray | None,
        previous_labels: Collection[str],
    ) -> _SearchTargets:
        config = self.localizer.config
        center = window.center_frames
        candidates = find_candidates(window, evidence, sync_maps, self.classifier, config, previous_labels)
        labels = np.array(candidates.labels)
        activity, in_view, strengths = (values[center] for values in predict_sources(candidates, config))
        ranking = np.argsort(-(activity * (1 + in_view)).sum(0), kind="stable")
        # A source that never becomes a span gets no slot, unless it is fading out from the previous chunk.
        is_fading = np.isin(labels, [*previous_labels]) & activity.any(0)
        is_kept = ((activity.max(0) >= MIN_SPAN_ACTIVITY) | is_fading)[ranking]
        is_kept[0] = True
        indices = ranking[is_kept][:SLOT_COUNT]
        return _SearchTargets(
            labels=labels[indices].tolist(),
            activity=activity[:, indices],
            in_view=in_view[:, indices],
            strengths=strengths[:, indices],
            posteriors=candidates.posteriors[:, indices],
            sync_gates=candidates.sync_gates[:, indices],
            refinement_weight=config.refinement_weight,
        )

    def _build_prompt_target(self, window: ContextWindow, evidence: VisualEvidence) -> _SearchTargets:
        assert self.prompt
        config = self.localizer.config
        weights = compute_keyframe_weights(window.video)[:, window.center_frames]
        logits = config.presence_logit_scale * evidence.frame_log_ratios[:, -1:] - config.prompt_logit_penalty
        in_view = expit(weights.T @ logits.numpy())
        posteriors = torch.zeros_like(evidence.log_ratios[:, None])
        posteriors[..., -1] = 1
        sync_gates = np.zeros((len(weights), 1))
        ones = np.ones_like(in_view)
        return _SearchTargets([self.prompt], ones, in_view, ones, posteriors, sync_gates, 0.0)

    def _narrow_to_prompt(
        self, window: ContextWindow, evidence: VisualEvidence, targets: _SearchTargets, maps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the sources' maps within the prompt's object, and their probabilities of being that object.

        An unknown sound that has no other source in view is attributed to the object.
        """
        prompt_target = self._build_prompt_target(window, evidence)
        prompt_maps, _ = self._map_targets(window, evidence, prompt_target, None)
        regions = smoothstep(prompt_maps, *PROMPT_REGION_RANGE)
        maps = maps * regions
        in_view = targets.in_view * smoothstep(maps.max((2, 3)), *PROMPT_OVERLAP_RANGE)
        unclaimed = np.equal(targets.labels, UNKNOWN_LABEL) * (1 - targets.in_view)
        maps = np.maximum(maps, prompt_maps * regions * unclaimed[..., None, None].astype(np.float32))
        return maps, (in_view + unclaimed) * prompt_target.in_view

    def _map_targets(
        self,
        window: ContextWindow,
        evidence: VisualEvidence,
        targets: _SearchTargets,
        sync_maps: np.ndarray | None,
    ) -> tuple[np.ndarray, IntermediateMaps]:
        """Return the center frames' (T, S, H, W) maps, each with a peak of about 1, and their cues."""
        video = window.video
        weights = compute_keyframe_weights(video)[:, window.center_frames]
        colors = video.color[video.is_keyframe]
        patch_scores = {}
        keyframe_maps = {}
        for index in np.flatnonzero(weights.any(1)).tolist():
            patch_scores[index] = score_keyframe(
                video,
                index,
                evidence,
                targets.posteriors[index],
                self.localizer,
                self.classifier,
                targets.refinement_weight,
            )
            sync_map = None if sync_maps is None else sync_maps[index]
            keyframe_maps[index] = outline_sources(
                patch_scores[index].scores.numpy(),
                colors[index],
                sync_map,
                targets.sync_gates[index],
                self.localizer.config,
            )
        maps = propagate_maps(video, keyframe_maps, weights, window.center_frames)
        maps /= maps.max((2, 3), keepdims=True).clip(MIN_RESTORED_PEAK)

        times = video.times[window.center_frames]
        frame_indices = select_sample_indices(times)
        keyframe_indices = weights.argmax(0)[frame_indices]
        source_indices = (targets.activity * (1 + targets.in_view)).argmax(1)[frame_indices]
        samples = [
            (patch_scores[index], source)
            for index, source in zip(keyframe_indices, source_indices, strict=True)
        ]
        if sync_maps is None:
            sync_maps = np.zeros_like(colors[:, ::REGION_SIDE, ::REGION_SIDE, 0])
        return maps, IntermediateMaps.from_cosines(
            times[frame_indices],
            np.stack([scores.appearance[source] for scores, source in samples]),
            np.stack([scores.attended[source] for scores, source in samples]),
            sync_maps[keyframe_indices],
        )


def _compute_gains(activity: np.ndarray, in_view: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Return the (T, S) peak of each source's heatmap."""
    visibility = MIN_GAIN + (1 - MIN_GAIN) * smoothstep(in_view, *VISIBLE_PRESENCE_RANGE)
    active_strengths = activity * strengths + 1e-9
    relative_strengths = np.sqrt(active_strengths / active_strengths.max(1, keepdims=True))
    return activity * visibility * (MIN_RELATIVE_GAIN + (1 - MIN_RELATIVE_GAIN) * relative_strengths)
