"""Which tracked person speaks in each frame, from the synchrony of their lips with the audio.

A hidden Markov model has a state for "nobody in view", and one for each person at each lag, since real videos
carry a small offset. So at most one person speaks at a time. Chunks are streamed, and memory is constant.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from scipy.ndimage import grey_closing, maximum_filter1d, uniform_filter1d
from scipy.special import softmax

from avdemo.core.signal import smoothstep
from avdemo.features.audio_activity import AUDIBLE_THRESHOLD_DBFS, SILENCE_THRESHOLD_DBFS
from avdemo.features.face_tracks import CHUNK_FRAMES, FaceChunk, FaceSegment, FaceTrackExtractor
from avdemo.features.person_linking import PersonLinker
from avdemo.features.speech_embeddings import SpeechEmbeddingExtractor, SpeechEmbeddings, get_frame_range
from avdemo.features.store import FeatureStore
from avdemo.media import Clip
from avdemo.media.borders import crop_borders
from avdemo.models.face_detector import FaceLandmarkDetector
from avdemo.models.lip_sync import MOUTH_FRAME_RATE, LipSyncConfig, LipSyncModel

SPEAKING_THRESHOLD = 0.5
MAX_LAG_FRAMES = 6
LAGS = np.arange(-MAX_LAG_FRAMES, MAX_LAG_FRAMES + 1)  # frames by which the audio is late
LOG_LAG_PRIOR = -0.5 * (LAGS / 2) ** 2
LAG_EVIDENCE_WEIGHT = 0.3
LAG_EVIDENCE_DECAY = 0.8  # for each chunk, since an edit may change the offset
MIN_LAG_PROBABILITY = 1e-4
NOBODY_PRIOR = 0.5
SWITCH_PROBABILITY = 0.008  # for each frame
PAUSE_SWITCH_PROBABILITY = 0.015
NEW_FACE_SWITCH_PROBABILITY = 0.7  # of leaving the state "nobody" when a face appears
NOBODY_SWITCH_FACTOR = 0.03  # a voice-over starts and ends less often than speakers take turns
PAUSE_RANGE_DB = (-30.0, -20.0)  # relative to the local peak
LOCAL_PEAK_FRAMES = 4 * MOUTH_FRAME_RATE + 1
LOCAL_MEAN_FRAMES = 3 * MOUTH_FRAME_RATE
MAX_BRIDGED_PAUSE_FRAMES = 13
SILENCE_DBFS = -120.0


@dataclass(frozen=True, eq=False)
class SpeakerSegment:
    person_index: int  # from 0, in order of appearance
    face: FaceSegment
    speaking: np.ndarray  # float32 (T,) probabilities
    posterior: np.ndarray  # the same given that there is speech, so it persists through a pause


class SpeakerChunk(NamedTuple):
    frame_range: range
    segments: list[SpeakerSegment]


class _ScoredChunk(NamedTuple):
    faces: FaceChunk
    person_indices: list[int]
    log_ratios: list[np.ndarray]  # for each segment, (T, lags) log likelihood ratios of speaking
    voice_activity: np.ndarray  # (T,)


def format_person_label(person_index: int) -> str:
    return f"person {person_index + 1}"


class SpeakerTracker:
    """Keeps the identities and offsets of one clip's people between calls. Without audio, nobody speaks."""

    def __init__(
        self, store: FeatureStore, clip: Clip, detector: FaceLandmarkDetector, lip_model: LipSyncModel
    ) -> None:
        self._store = store
        self._clip = clip
        self._config = lip_model.config
        self._face_extractor = FaceTrackExtractor(detector, lip_model)
        self._speech_extractor = SpeechEmbeddingExtractor(lip_model)
        self._speech_chunks = self._speech_extractor.plan_chunks(clip) if clip.has_audio else []
        self._get_speech_chunk = lru_cache(2)(self._extract_speech_chunk)
        self._linker = PersonLinker(detector.config.identity_threshold, clip.width / clip.height)
        self._lag_evidence = defaultdict[int, np.ndarray](lambda: np.zeros(len(LAGS)))
        self._stream: Iterator[SpeakerChunk] | None = None
        self._stream_position = 0  # the first frame that `_stream` has not yielded
        self._buffered_segments: list[SpeakerSegment] = []

    def read_segments(self, start: int, stop: int) -> list[SpeakerSegment]:
        """Return the segments that overlap these frames. `start` must not decrease between calls.

        Chunks that lie between two calls are skipped without decoding.
        """
        if start >= get_frame_range(self._clip).stop:
            return []
        if self._stream is None or start >= self._stream_position + CHUNK_FRAMES:
            self._stream = self.iter_chunks(start)
        segments = [segment for segment in self._buffered_segments if segment.face.frame_range.stop > start]
        while self._stream_position < stop and (chunk := next(self._stream, None)):
            segments += [segment for segment in chunk.segments if segment.face.frame_range.stop > start]
            self._stream_position = chunk.frame_range.stop
        self._buffered_segments = segments
        return [segment for segment in segments if segment.face.first_index < stop]

    def iter_chunks(self, first_frame: int = 0) -> Iterator[SpeakerChunk]:
        """Yield the chunks from the one that contains `first_frame`."""
        start = max(self._clip.start, first_frame // CHUNK_FRAMES * CHUNK_FRAMES / MOUTH_FRAME_RATE)
        face_chunks = self._store.iter_chunks(
            self._face_extractor, crop_borders(replace(self._clip, start=start))
        )
        previous = None
        for current, following in pairwise(chain(map(self._score_chunk, face_chunks), [None])):
            assert current is not None
            yield self._decode_chunk(current, [chunk for chunk in (previous, current, following) if chunk])
            previous = current

    def _extract_speech_chunk(self, index: int) -> SpeechEmbeddings:
        return self._store.extract_chunk(self._speech_extractor, self._clip, index)

    def _read_speech(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the embeddings and levels of these frames, with silence outside the clip."""
        embeddings = np.zeros((stop - start, self._config.embedding_dim), np.float32)
        levels = np.full(stop - start, SILENCE_DBFS)
        for index, chunk in enumerate(self._speech_chunks):
            if chunk.identity[0] < stop and start < chunk.identity[1]:
                speech = self._get_speech_chunk(index)
                is_needed = (start <= speech.frame_indices) & (speech.frame_indices < stop)
                embeddings[speech.frame_indices[is_needed] - start] = speech.embeddings[is_needed]
                levels[speech.frame_indices[is_needed] - start] = speech.levels[is_needed]
        return embeddings, levels

    def _score_chunk(self, faces: FaceChunk) -> _ScoredChunk:
        person_indices = self._linker.link_chunk(faces)
        if not faces.segments:
            return _ScoredChunk(faces, [], [], np.zeros(len(faces.frame_range)))
        first_frame = faces.frame_range.start - LOCAL_PEAK_FRAMES
        embeddings, levels = self._read_speech(first_frame, faces.frame_range.stop + LOCAL_PEAK_FRAMES)
        activity = compute_voice_activity(levels)
        log_ratios = [
            compute_log_ratios(
                segment.lip_embeddings, embeddings, activity, segment.first_index - first_frame, self._config
            )
            for segment in faces.segments
        ]
        return _ScoredChunk(faces, person_indices, log_ratios, activity[LOCAL_PEAK_FRAMES:-LOCAL_PEAK_FRAMES])

    def _decode_chunk(self, chunk: _ScoredChunk, window: list[_ScoredChunk]) -> SpeakerChunk:
        """`window` is `chunk` with its neighbours."""
        if not chunk.person_indices:
            return SpeakerChunk(chunk.faces.frame_range, [])
        first_frame = window[0].faces.frame_range.start
        activity = np.concatenate([neighbor.voice_activity for neighbor in window])
        people = sorted({index for neighbor in window for index in neighbor.person_indices})
        log_ratios = np.full((len(activity), len(people), len(LAGS)), -np.inf)
        for neighbor in window:
            for index, face, values in zip(
                neighbor.person_indices, neighbor.faces.segments, neighbor.log_ratios, strict=True
            ):
                log_ratios[face.first_index - first_frame :][: len(values), people.index(index)] = values
        past_evidence = np.array([self._lag_evidence[index] for index in people])
        posteriors = compute_speaker_posteriors(log_ratios, activity, past_evidence)
        segments = []
        for index, face, values in zip(
            chunk.person_indices, chunk.faces.segments, chunk.log_ratios, strict=True
        ):
            rows = np.array(face.frame_range) - first_frame
            posterior = posteriors[rows, people.index(index)].clip(0, 1).astype(np.float32)
            speaking = posterior * activity[rows].astype(np.float32)
            self._lag_evidence[index] = LAG_EVIDENCE_DECAY * self._lag_evidence[index] + speaking @ values
            segments.append(SpeakerSegment(index, face, speaking, posterior))
        return SpeakerChunk(chunk.faces.frame_range, segments)


def compute_voice_activity(levels: np.ndarray) -> np.ndarray:
    """Return (T,) values from 0 in silence and long pauses to 1, for the frames' `levels` in dBFS."""
    activity = smoothstep(levels, SILENCE_THRESHOLD_DBFS, AUDIBLE_THRESHOLD_DBFS)
    activity *= smoothstep(levels - maximum_filter1d(levels, LOCAL_PEAK_FRAMES), *PAUSE_RANGE_DB)
    bridged = grey_closing(activity, MAX_BRIDGED_PAUSE_FRAMES)
    return uniform_filter1d(maximum_filter1d(bridged, 3), 3).round(4).clip(0, 1)


def compute_log_ratios(
    lip_embeddings: np.ndarray,
    speech_embeddings: np.ndarray,
    voice_activity: np.ndarray,
    first_row: int,
    config: LipSyncConfig,
) -> np.ndarray:
    """Return the (T, lags) log likelihood ratios that a face speaks.

    The face's first frame is `first_row` of the audio's arrays, which extend MAX_LAG_FRAMES beyond it.
    A closed mouth matches silence and music at every lag. So silence has no weight, and a cosine must also
    exceed that of the local mean embeddings, which is what unaligned frames score.
    """
    lips = lip_embeddings.astype(np.float32)
    rows = first_row + np.arange(len(lips))
    lagged_rows = rows[:, None] + LAGS
    cosines = np.einsum("td,tld->tl", lips, speech_embeddings[lagged_rows])
    mean_lips = uniform_filter1d(lips, LOCAL_MEAN_FRAMES, axis=0)
    mean_speech = uniform_filter1d(speech_embeddings, LOCAL_MEAN_FRAMES, axis=0)[rows]
    unaligned_cosines = (mean_lips * mean_speech).sum(1, keepdims=True)
    thresholds = np.maximum(config.speaking_cosine, unaligned_cosines + config.speaking_margin)
    return config.speaking_logit_scale * voice_activity[lagged_rows] * (cosines - thresholds)


def compute_speaker_posteriors(
    log_ratios: np.ndarray, voice_activity: np.ndarray, lag_evidence: np.ndarray
) -> np.ndarray:
    """Return the (T, P) probability that each person is the speaker, by the forward-backward algorithm.

    `log_ratios` is (T, P, lags), and -inf where a person is not visible. `lag_evidence` is (P, lags), the sum
    of each person's log ratios while they spoke earlier.
    """
    frame_count, person_count = log_ratios.shape[:2]
    lag_priors = softmax(LOG_LAG_PRIOR + LAG_EVIDENCE_WEIGHT * lag_evidence, axis=1) + MIN_LAG_PROBABILITY
    likelihoods = np.column_stack([np.ones(frame_count), np.exp(log_ratios).reshape(frame_count, -1)])
    exits, entries = _build_transitions(np.isfinite(log_ratios[..., 0]), voice_activity, lag_priors)
    stays = 1 - exits
    posteriors = np.empty_like(likelihoods)
    forward = entries[0]
    for index in range(frame_count):
        forward = stays[index] * forward + (exits[index] @ forward) * entries[index]
        forward *= likelihoods[index]
        forward /= forward.sum()
        posteriors[index] = forward
    backward = np.ones_like(forward)
    for index in range(frame_count - 1, 0, -1):
        backward *= likelihoods[index]
        backward = stays[index] * backward + exits[index] * (entries[index] @ backward)
        backward /= backward.max()
        posteriors[index - 1] *= backward
    posteriors /= posteriors.sum(1, keepdims=True)
    return posteriors[:, 1:].reshape(frame_count, person_count, -1).sum(2)


def _build_transitions(
    is_visible: np.ndarray, voice_activity: np.ndarray, lag_priors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (T, states) probability of leaving each state just before a frame, and of entering each.

    State 0 is nobody. `is_visible` is (T, P). A speaker who goes out of view must leave their state, and a
    face that comes into view may be the one that was already speaking, so neither counts as a rare switch.
    """
    was_visible = np.vstack([np.zeros_like(is_visible[:1]), is_visible[:-1]])
    has_new_face = (is_visible & ~was_visible).any(1)
    switch = np.interp(voice_activity, (0, 1), (PAUSE_SWITCH_PROBABILITY, SWITCH_PROBABILITY))
    nobody_exits = np.where(has_new_face, NEW_FACE_SWITCH_PROBABILITY, NOBODY_SWITCH_FACTOR * switch)
    person_exits = np.where(is_visible, switch[:, None], 1).repeat(len(LAGS), axis=1)
    nobody_entries = NOBODY_PRIOR * np.where((is_visible != was_visible).any(1), 1, NOBODY_SWITCH_FACTOR)
    person_entries = (1 - NOBODY_PRIOR) * is_visible / is_visible.sum(1, keepdims=True).clip(min=1)
    lag_entries = (person_entries[..., None] * lag_priors).reshape(len(is_visible), -1)
    entries = np.column_stack([nobody_entries, lag_entries])
    return np.column_stack([nobody_exits, person_exits]), entries / entries.sum(1, keepdims=True)
