"""`check_match`: whether a clip's audio corresponds to its video, over time, and the offset between them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import expit, logit

from avdemo.core.validation import validate_arguments
from avdemo.errors import InputError
from avdemo.features.audio_activity import predict_speech_probability
from avdemo.features.base import concatenate_features
from avdemo.features.face_tracks import FaceChunk, FaceTrackExtractor
from avdemo.features.speech_embeddings import SpeechEmbeddingExtractor
from avdemo.media import Clip, MediaType
from avdemo.media.borders import crop_borders, uncrop_maps
from avdemo.models.face_detector import FaceLandmarkDetector
from avdemo.models.lip_sync import LipSyncModel
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.progress import Progress, ignore_progress
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.matching.dubbing import measure_lip_agreement
from avdemo.tasks.matching.event_evidence import search_distant_lags, select_event_evidence, summarize_events
from avdemo.tasks.matching.lip_scores import LipScores, score_lips
from avdemo.tasks.matching.model import CorrespondenceModel
from avdemo.tasks.matching.offset_estimation import (
    MIN_OFFSET_CONFIDENCE,
    Cue,
    OffsetEstimate,
    estimate_offset,
)
from avdemo.tasks.matching.result import Match
from avdemo.tasks.matching.scoring import WindowScores, score_window
from avdemo.tasks.matching.windows import AnalysisWindow, count_windows, iter_windows
from avdemo.weights import WeightsSource

MAX_PROBABILITY_FROM_LAG = 0.99
FACE_PROGRESS_FRACTION = 0.15  # of the time; the encoders take the rest


@validate_arguments
def check_match(
    clip: Clip,
    *,
    weights: WeightsSource = None,
    projection: WeightsSource = None,
    lip_sync: WeightsSource = None,
    progress: Progress = ignore_progress,
    runtime: Runtime | None = None,
) -> Match:
    """Estimate whether a clip's audio belongs to its video, and the offset between them.

    Args:
        clip: A video, or a photo with audio. `load(path, audio=other_path)` pairs any two files.
        weights: A file, directory or Hub repository from `avdemo train avc`. By default, the shipped one.
        projection: The same, from `avdemo train sound-projection`.
        lip_sync: The same, from `avdemo train lip-sync`.
        progress: Called with the completed fraction, from 0 to 1.
        runtime: The encoders, cache and settings. By default, the shared runtime.

    Returns:
        The match probability, overall and over time, and the offset with its confidence, drift and jumps.

    Raises:
        InputError: The clip has no frames, its audio is missing or silent, or an argument is invalid.
        ModelError: An encoder cannot be loaded.
    """
    clip.require_frames()
    clip.require_audio()
    analyzer = MatchAnalyzer.load(resolve_runtime(runtime), weights, projection, lip_sync)
    return analyzer.check_clip(clip, progress)


@dataclass(frozen=True)
class MatchAnalyzer:
    """The steps of `check_match`. The evaluator also runs them on altered features."""

    runtime: Runtime
    model: CorrespondenceModel
    classifier: SoundClassifier
    detector: FaceLandmarkDetector
    lip_model: LipSyncModel

    @classmethod
    def load(
        cls, runtime: Runtime, weights: WeightsSource, projection: WeightsSource, lip_sync: WeightsSource
    ) -> Self:
        return cls(
            runtime,
            runtime.load_model(CorrespondenceModel, weights),
            runtime.load_model(SoundClassifier, projection),
            runtime.load_model(FaceLandmarkDetector),
            runtime.load_model(LipSyncModel, lip_sync),
        )

    def check_clip(self, clip: Clip, progress: Progress = ignore_progress) -> Match:
        cropped_clip = crop_borders(clip)
        store = self.runtime.features
        speech = concatenate_features(list(store.iter_chunks(SpeechEmbeddingExtractor(self.lip_model), clip)))
        face_chunks = self.iter_faces(
            cropped_clip, lambda fraction: progress(FACE_PROGRESS_FRACTION * fraction)
        )
        result = self.build_match(
            clip,
            cropped_clip,
            iter_windows(store, cropped_clip, self.model.config),
            score_lips(clip, face_chunks, speech, self.lip_model.config),
            lambda fraction: progress(1 - (1 - FACE_PROGRESS_FRACTION) * (1 - fraction)),
        )
        if not result.audible.any():
            raise InputError(
                f"The audio of {clip.name} is silent; choose a clip with sound or add an audio file."
            )
        return result

    def iter_faces(self, cropped_clip: Clip, progress: Progress = ignore_progress) -> Iterator[FaceChunk]:
        if cropped_clip.media_type is MediaType.video:
            extractor = FaceTrackExtractor(self.detector, self.lip_model)
            yield from self.runtime.features.iter_chunks(extractor, cropped_clip, progress)

    def build_match(
        self,
        clip: Clip,
        cropped_clip: Clip,
        windows: Iterable[AnalysisWindow],
        lips: LipScores,
        progress: Progress = ignore_progress,
    ) -> Match:
        window_count = count_windows(clip)
        window_scores = []
        speech_probabilities = []
        for window in windows:
            window_scores.append(score_window(window, self.model, self.classifier))
            times = window_scores[-1].times
            speech_probabilities.append(predict_speech_probability(window.audio, self.classifier, times))
            progress(len(window_scores) / window_count)
        scores = WindowScores.from_parts(window_scores)
        estimate = self._estimate_offset(cropped_clip, window_scores, lips)
        speech = np.interp(lips.times, scores.times, np.concatenate(speech_probabilities))
        agreement = measure_lip_agreement(lips, speech, estimate)
        if agreement:
            estimate = agreement.adjust_estimate(estimate)

        match_logit = self.model.match_calibration(scores.mean_features).item()
        logits = self.model.match_calibration(torch.from_numpy(scores.match_features))[:, 0].numpy()
        # A confident lag implies a match, however little the audio's class suits the frames.
        min_logit = logit(min(estimate.confidence, MAX_PROBABILITY_FROM_LAG))
        logits = logits + max(min_logit - match_logit, 0)
        if agreement:
            match_logit = agreement.adjust_logit(match_logit)
            logits = agreement.adjust_logits(scores.times, logits)
        return Match(
            clip=clip,
            probability=float(expit(max(match_logit, min_logit))),
            likeliest_offset=round(estimate.seconds, 3),
            confidence=estimate.confidence,
            times=scores.times.clip(clip.start, clip.end),
            logits=logits,
            audible=scores.audibility,
            maps=uncrop_maps(expit(scores.source_logits), cropped_clip).clip(0, 1),
            by_lag=estimate.posterior,
            made_with=self.runtime.describe_provenance(
                *self.model.encoder_roles,
                weights=self.model.digest,
                projection=self.classifier.digest,
                lip_sync=self.lip_model.digest,
                face_detector=self.detector.digest,
            ),
            cue=estimate.cue,
            drift=estimate.drift,
            segments=estimate.segments,
            own_voice_probability=agreement.probability if agreement else None,
        )

    def _estimate_offset(
        self, clip: Clip, window_scores: list[WindowScores], lips: LipScores
    ) -> OffsetEstimate:
        events = summarize_events(clip, window_scores, self.model)
        estimate = estimate_offset(clip, lips, events)
        is_set_by_lips = estimate.cue is Cue.lips and estimate.confidence >= MIN_OFFSET_CONFIDENCE
        if clip.media_type is not MediaType.video or is_set_by_lips or estimate.segments:
            return estimate
        distant = search_distant_lags(self.runtime.features, clip, window_scores, self.model)
        return estimate_offset(clip, lips, select_event_evidence(events, distant)) if distant else estimate
