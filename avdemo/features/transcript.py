"""A clip's transcript, with word timestamps.

Whisper hallucinates text over music and noise, so it gets only the spans that voice activity detection keeps.
Chunks lie on a fixed grid of the source's clock and overlap, so every word is whole in one of them.
"""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import binary_propagation, uniform_filter1d

from avdemo.core.signal import find_runs
from avdemo.features.audio_windows import iter_audio_features
from avdemo.features.base import Arrays, FeatureKey
from avdemo.features.store import FeatureStore
from avdemo.media import Clip
from avdemo.models.base import SAMPLE_RATE, WINDOW_SAMPLES, WORD_FRAME_SAMPLES, EncoderRole, Encoders
from avdemo.models.sound_model import SoundModel
from avdemo.models.whisper_asr import UNSPACED_SCRIPTS
from avdemo.progress import Progress, cancellation_scope, ignore_progress, scale_progress

FEATURE_VERSION = 1  # increment it when any transcript changes
CHUNK_SECONDS = 24
MARGIN_SECONDS = 3  # at each end of a chunk, which makes the 30 s that a recognizer takes
FRAME_RATE = SAMPLE_RATE // WORD_FRAME_SAMPLES
WINDOW_FRAMES = WINDOW_SAMPLES // WORD_FRAME_SAMPLES
MIN_PEAK_AMPLITUDE = 1e-4  # -80 dBFS; a quieter window is not encoded
MIN_LOG_PROBABILITIES = (-0.7, -1.7)  # of an accepted text, for ordinary and for clear speech
MIN_RETRY_FRAMES = 8 * FRAME_RATE  # a shorter run with a rejected text is treated as unintelligible
INDEX_PROGRESS = 0.2  # the fraction of the work that detects speech
PAUSE_FRAMES = 15
MAX_RETRIES = 4  # Whisper may skip a sentence or stop early, and then gets the speech between its words


class Word(NamedTuple):
    start: float  # seconds on the source's clock
    end: float
    text: str  # with its punctuation; a character or two in scripts without spaces


class _SpeechIndex(NamedTuple):
    window_times: np.ndarray  # (N,) seconds
    scores: np.ndarray  # (N,) of `SoundModel.score_speech`


def transcribe_clip(
    store: FeatureStore, clip: Clip, classifier: SoundModel, progress: Progress = ignore_progress
) -> list[Word]:
    """Return the words in order, without overlaps. `classifier` detects speech."""
    clip.require_audio()
    progress(0.0)
    speech_index = None
    if classifier.config.context_seconds is not None:
        speech_index = _load_speech_index(
            store, clip, classifier, scale_progress(progress, 0, INDEX_PROGRESS)
        )
        progress = scale_progress(progress, INDEX_PROGRESS, 1)
    spans = plan_chunk_spans(clip.start, clip.end)
    roles = (EncoderRole.audio, EncoderRole.speech)
    words: list[Word] = []
    for index, (start, end) in enumerate(spans):
        key = FeatureKey("transcript", FEATURE_VERSION, roles, (classifier.digest, clip.audio_id, start, end))
        report_progress = partial(progress, index / len(spans))
        report_progress()
        with cancellation_scope(report_progress):
            arrays = store.get_or_compute(
                key, partial(_transcribe_chunk, clip, start, end, store.encoders, classifier, speech_index)
            )
        times = arrays["times"].round(3).clip(start, end).tolist()
        texts = arrays["texts"].tolist()
        chunk_words = [Word(span[0], span[1], text) for span, text in zip(times, texts, strict=True)]
        words = merge_transcripts(words, chunk_words, start + MARGIN_SECONDS)
    progress(1.0)
    return words


def join_words(texts: Iterable[str]) -> str:
    """Join the texts of words with spaces, except within a script that has none."""
    return re.sub(f"(?<=[{UNSPACED_SCRIPTS}]) (?=[{UNSPACED_SCRIPTS}])", "", " ".join(texts))


def plan_chunk_spans(start: float, end: float) -> list[tuple[float, float]]:
    """Return spans that cover `start` to `end`, each overlapping the next by two margins."""
    first_number = math.floor((start + MARGIN_SECONDS) / CHUNK_SECONDS) + 1
    boundaries = range(first_number * CHUNK_SECONDS, math.ceil(end - MARGIN_SECONDS), CHUNK_SECONDS)
    starts = [start, *(float(boundary - MARGIN_SECONDS) for boundary in boundaries)]
    ends = [*(float(boundary + MARGIN_SECONDS) for boundary in boundaries), end]
    return list(zip(starts, ends, strict=True))


def merge_transcripts(earlier: list[Word], later: list[Word], boundary: float) -> list[Word]:
    """Join two transcripts that overlap around the time `boundary`.

    Their timestamps of a word differ slightly, so a cut by time could drop or duplicate it. The cut is at the
    nearest word that both contain, if there is one.
    """
    if not later:
        return earlier
    kept_count = len(earlier)
    while kept_count and earlier[kept_count - 1].end > later[0].start:
        kept_count -= 1
    shared_words = [
        (abs(_get_midpoint(word) - boundary), index, later_index)
        for index, word in enumerate(earlier[kept_count:], kept_count)
        for later_index, other in enumerate(later)
        if word.start <= _get_midpoint(other) < word.end and _normalize_text(word) == _normalize_text(other)
    ]
    if shared_words:
        _, kept_count, later_start = min(shared_words)
        later = later[later_start:]
    else:
        kept_count += sum(_get_midpoint(word) < boundary for word in earlier[kept_count:])
    cut_time = earlier[kept_count - 1].end if kept_count else -math.inf
    rest = [
        word._replace(start=max(word.start, cut_time)) for word in later if _get_midpoint(word) >= cut_time
    ]
    return earlier[:kept_count] + rest


def _get_midpoint(word: Word) -> float:
    return (word.start + word.end) / 2


def _normalize_text(word: Word) -> str:
    return "".join(filter(str.isalnum, word.text.casefold()))


def _load_speech_index(
    store: FeatureStore, clip: Clip, classifier: SoundModel, progress: Progress
) -> _SpeechIndex:
    """Score the windows that the search for sounds uses too, so that no audio is encoded a second time."""

    def compute_arrays() -> Arrays:
        chunks = [
            (audio.window_times, _score_embeddings(audio.embeddings, classifier))
            for audio in iter_audio_features(store, clip, classifier.config.context_seconds, progress)
        ]
        return _SpeechIndex(*map(np.concatenate, zip(*chunks, strict=True)))._asdict()

    parameters = (classifier.digest, clip.audio_id, clip.start, clip.end)
    key = FeatureKey("speech-index", FEATURE_VERSION, (EncoderRole.audio,), parameters)
    return _SpeechIndex(**store.get_or_compute(key, compute_arrays))


def _score_embeddings(embeddings: np.ndarray, classifier: SoundModel) -> np.ndarray:
    return classifier.score_speech(classifier.project_embeddings(torch.from_numpy(embeddings))).numpy().copy()


def _transcribe_chunk(
    clip: Clip,
    start: float,
    end: float,
    encoders: Encoders,
    classifier: SoundModel,
    speech_index: _SpeechIndex | None,
) -> Arrays:
    """Without `speech_index`, each window is encoded here."""
    waveform = clip.sound(SAMPLE_RATE, start, end)
    frame_count = len(waveform) // WORD_FRAME_SAMPLES
    frames = waveform[: frame_count * WORD_FRAME_SAMPLES].reshape(-1, WORD_FRAME_SAMPLES)
    window_frames, windows = _split_windows(frames)
    speech_scores = np.zeros(len(windows))
    is_audible = np.abs(windows).max(1) > MIN_PEAK_AMPLITUDE
    if is_audible.any() and speech_index:
        center_times = start + window_frames[is_audible].mean(1) / FRAME_RATE
        speech_scores[is_audible] = np.interp(center_times, *speech_index)
    elif is_audible.any():
        speech_scores[is_audible] = _score_embeddings(
            encoders.audio.encode_windows(windows[is_audible]), classifier
        )
    faint_score, speech_score, _ = classifier.speech_thresholds
    is_speech_window = binary_propagation(speech_scores > speech_score, mask=speech_scores > faint_score)
    is_speech_frame = np.zeros(frame_count, bool)
    is_speech_frame[window_frames[is_speech_window]] = True
    transcriber = _ChunkTranscriber(frames, window_frames, speech_scores, encoders, classifier)
    words = sorted(
        word for run in find_runs(is_speech_frame) for word in transcriber.transcribe_run(run.start, run.stop)
    )
    return {
        "times": start + np.array([word[:2] for word in words]) / FRAME_RATE,
        "texts": np.array([word[2] for word in words], str),
    }


def _split_windows(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, length) frame indices of windows a second apart, and their padded samples."""
    length = min(WINDOW_FRAMES, len(frames))
    starts = np.append(np.arange(0, len(frames) - length, FRAME_RATE), len(frames) - length)
    window_frames = starts[:, None] + np.arange(length)
    windows = frames[window_frames].reshape(len(starts), length * WORD_FRAME_SAMPLES)
    return window_frames, np.pad(windows, ((0, 0), (0, WINDOW_SAMPLES - windows.shape[1])))


@dataclass(frozen=True)
class _ChunkTranscriber:
    frames: np.ndarray  # (T, WORD_FRAME_SAMPLES)
    window_frames: np.ndarray
    speech_scores: np.ndarray
    encoders: Encoders
    classifier: SoundModel

    def transcribe_run(
        self, start: int, stop: int, retry_count: int = MAX_RETRIES
    ) -> Iterator[tuple[int, int, str]]:
        """Yield the start frame, stop frame and text of each word between two frames."""
        _, min_score, clear_score = self.classifier.speech_thresholds
        result = self.encoders.speech.transcribe(self.frames[start:stop].ravel())
        speech_score = self._get_max_speech_score(start, stop)
        speech_range = (min_score, clear_score)
        is_accepted = result.mean_log_probability >= np.interp(
            speech_score, speech_range, MIN_LOG_PROBABILITIES
        )
        # Whisper may loop on a repeated phrase, or fail on clear speech, and still transcribe each half.
        has_long_loop = result.has_loop and stop - start >= 2 * WINDOW_FRAMES
        is_long_clear_speech = speech_score > clear_score and stop - start >= MIN_RETRY_FRAMES
        if retry_count and (has_long_loop or (is_long_clear_speech and not is_accepted)):
            pause = start + _find_pause(self.frames[start:stop])
            yield from self.transcribe_run(start, pause, retry_count - 1)
            yield from self.transcribe_run(pause, stop, retry_count - 1)
        elif is_accepted:
            spans = start + result.spans
            yield from zip(*spans.T.tolist(), result.words, strict=True)
            for gap_start, gap_stop in np.array([start, *spans.ravel(), stop]).reshape(-1, 2):
                if retry_count and self._get_max_speech_score(gap_start, gap_stop) > clear_score:
                    yield from self.transcribe_run(gap_start, gap_stop, retry_count - 1)

    def _get_max_speech_score(self, start: int, stop: int) -> float:
        is_inside = ((self.window_frames >= start) & (self.window_frames < stop)).all(1)
        return self.speech_scores[is_inside].max(initial=0)


def _find_pause(frames: np.ndarray) -> int:
    """Return the index of the quietest frame in the middle half."""
    quarter = len(frames) // 4
    return quarter + int(uniform_filter1d(frames.var(1), PAUSE_FRAMES)[quarter:-quarter].argmin())
