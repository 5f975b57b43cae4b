from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import avdemo
from avdemo.features.transcript import Word, merge_transcripts, plan_chunk_spans, transcribe_clip
from avdemo.media import write_sound
from avdemo.models.base import SAMPLE_RATE, TranscriptionResult
from avdemo.models.sound_classifier import SoundClassifier
from tests.fakes import TRANSCRIPT_WORDS, synthesize_concept
from tests.media_factories import synthesize_tone
from tests.scenes import EXAMPLES

UNIVERSITY_TIME = 2.55  # seconds into talker.mp4


def run_transcription(runtime, clip, **arguments):
    return transcribe_clip(runtime.features, clip, runtime.load_sound_model(), **arguments)


def load_example(name, **arguments):
    return avdemo.load(EXAMPLES / f"{name}.mp4", **arguments)


def write_clip(directory, waveform):
    write_sound(directory / "audio.wav", waveform, SAMPLE_RATE)
    return avdemo.load(directory / "audio.wav")


def find_start_times(words, text):
    return [word.start for word in words if word.text.lower().strip(".,") == text]


def test_speech_across_a_chunk_boundary_is_transcribed_once_at_its_time(real_runtime, tmp_path):
    speech = load_example("talker").sound()
    waveform = 0.05 * np.resize(load_example("drums-and-guitar").sound(), 30 * SAMPLE_RATE)
    for time in (4.0, 21.3):
        waveform[round(time * SAMPLE_RATE) :][: len(speech)] += speech
    fractions = []
    words = run_transcription(real_runtime, write_clip(tmp_path, waveform), progress=fractions.append)
    expected = [4 + UNIVERSITY_TIME, 21.3 + UNIVERSITY_TIME]
    assert find_start_times(words, "university") == pytest.approx(expected, abs=0.2)
    assert len(find_start_times(words, "lecturer")) == len(find_start_times(words, "creator")) == 2
    assert all(4 < word.start < word.end < 10 or 21.3 < word.start < word.end < 27 for word in words)
    assert all(first.end <= second.start for first, second in pairwise(words))
    assert len(fractions) > len(words)
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)


def test_repeated_sentence_is_transcribed_each_time(real_runtime, tmp_path):
    sentence = np.pad(load_example("talker").sound(start=1.7, end=3.65), SAMPLE_RATE // 2)
    words = run_transcription(real_runtime, write_clip(tmp_path, np.tile(sentence, 4)))
    expected = np.arange(4) * len(sentence) / SAMPLE_RATE + UNIVERSITY_TIME - 1.2
    assert find_start_times(words, "university") == pytest.approx(expected, abs=0.3)


def test_in_and_out_points_keep_the_source_clock(real_runtime):
    words = run_transcription(real_runtime, load_example("talker", start=1.7, end=3.65))
    assert find_start_times(words, "university") == pytest.approx([UNIVERSITY_TIME], abs=0.2)
    assert 1.7 <= words[0].start < words[-1].end <= 3.65
    assert not find_start_times(words, "john") + find_start_times(words, "creator")


def test_music_and_noise_never_reach_the_recognizer(real_runtime, tmp_path, monkeypatch):
    monkeypatch.setattr(real_runtime.encoders.speech, "transcribe", None)
    noise = np.random.default_rng(0).normal(0, 0.1, 4 * SAMPLE_RATE)
    synthetic = write_clip(tmp_path, np.concatenate([noise, synthesize_tone(3, rate=SAMPLE_RATE)]))
    for clip in (load_example("drums-and-guitar"), load_example("bunny"), synthetic):
        assert run_transcription(real_runtime, clip) == []


@pytest.mark.parametrize("seconds", [0.00001, 0.03, 0.3])
def test_very_short_span_raises_no_error(real_runtime, seconds):
    words = run_transcription(real_runtime, load_example("talker", start=2.0, end=2 + seconds))
    assert all(2 <= word.start < word.end <= 2 + seconds for word in words)


def test_transcript_is_cached(isolated_runtime, tmp_path):
    clip = write_clip(tmp_path, synthesize_concept("speech", 3, SAMPLE_RATE))
    words = run_transcription(isolated_runtime, clip)
    assert tuple(word.text for word in words) == TRANSCRIPT_WORDS
    assert run_transcription(isolated_runtime, clip) == words
    assert len(isolated_runtime.encoders.speech.batch_sizes) == 1


def test_long_rejected_run_is_retried_in_halves(isolated_runtime, tmp_path, monkeypatch):
    recognizer = isolated_runtime.encoders.speech
    transcribe_any_length = recognizer.transcribe

    def transcribe_short_input(waveform):
        if len(waveform) > 10 * SAMPLE_RATE:
            return TranscriptionResult([], np.zeros((0, 2), int), -np.inf, False)
        return transcribe_any_length(waveform)

    monkeypatch.setattr(recognizer, "transcribe", transcribe_short_input)
    waveform = synthesize_concept("speech", 12, SAMPLE_RATE)
    waveform[round(4.85 * SAMPLE_RATE) : round(5.15 * SAMPLE_RATE)] = 0
    words = run_transcription(isolated_runtime, write_clip(tmp_path, waveform))
    assert pytest.approx(5, abs=0.05) in find_start_times(words, TRANSCRIPT_WORDS[0])
    assert len(recognizer.batch_sizes) == 2


def test_silence_never_reaches_the_recognizer(isolated_runtime, tmp_path):
    assert run_transcription(isolated_runtime, write_clip(tmp_path, np.zeros(100 * SAMPLE_RATE))) == []
    assert not isolated_runtime.encoders.speech.batch_sizes
    assert set(isolated_runtime.encoders.audio.batch_sizes) == {1}  # one silent context stands for a chunk


def test_speech_detection_reuses_the_features_of_the_sound_search(isolated_runtime, tmp_path):
    clip = write_clip(tmp_path, synthesize_concept("speech", 8, SAMPLE_RATE))
    moments = avdemo.find_moments(clip, "speech", senses=["sound"], runtime=isolated_runtime)
    assert moments.moments
    assert run_transcription(isolated_runtime, clip)
    assert sum(isolated_runtime.encoders.audio.batch_sizes) == 4  # contexts of 2 s


def test_classifier_without_a_context_length_detects_speech_in_its_own_windows(isolated_runtime, tmp_path):
    clip = write_clip(tmp_path, synthesize_concept("speech", 3, SAMPLE_RATE))
    words = transcribe_clip(isolated_runtime.features, clip, isolated_runtime.load_model(SoundClassifier))
    assert tuple(word.text for word in words) == TRANSCRIPT_WORDS
    assert isolated_runtime.encoders.audio.batch_sizes == [2]


def test_cancelled_transcript_is_not_cached(isolated_runtime, tmp_path):
    clip = write_clip(tmp_path, synthesize_concept("speech", 3, SAMPLE_RATE))
    divisors = iter([1, 0])
    with pytest.raises(ZeroDivisionError):
        run_transcription(isolated_runtime, clip, progress=lambda _: 1 / next(divisors))
    assert len(run_transcription(isolated_runtime, clip)) == len(TRANSCRIPT_WORDS)


def test_clip_without_audio_is_rejected(runtime):
    with pytest.raises(avdemo.InputError, match=r"no (sound|audio)"):
        run_transcription(runtime, avdemo.load(EXAMPLES / "cow.jpg"))


@given(st.floats(0, 1000), st.floats(0.001, 14400))
def test_chunks_cover_the_span_and_fit_the_recognizer(start, duration):
    spans = plan_chunk_spans(start, start + duration)
    assert (spans[0][0], spans[-1][1]) == (start, start + duration)
    assert all(0 < chunk_end - chunk_start <= 30 for chunk_start, chunk_end in spans)
    assert all(first[1] - second[0] == 6 for first, second in pairwise(spans))


@given(st.integers(0, 1000), st.floats(-0.08, 0.08), st.booleans())
def test_merging_neither_drops_nor_duplicates_a_word(seed, shift, has_same_text):
    rng = np.random.default_rng(seed)
    edges = np.cumsum(rng.uniform(0.2, 0.6, 60))
    words = [Word(start, end, rng.choice(["no", "yes"])) for start, end in pairwise(edges)]
    earlier = [word for word in words if word.end < 12]
    later = [
        Word(start + shift, end + shift, text if has_same_text else f"{text}s")
        for start, end, text in words
        if start > 6
    ]
    merged = merge_transcripts(earlier, later, 9)
    assert [word.end for word in merged] == pytest.approx(edges[1:], abs=0.081)
    assert all(first.start < first.end <= second.start for first, second in pairwise(merged))
