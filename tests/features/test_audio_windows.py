import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import avdemo
from avdemo.errors import InputError
from avdemo.features.audio import AudioExtractor
from avdemo.features.audio_windows import extract_audio_chunk, iter_audio_features
from avdemo.features.base import concatenate_features
from avdemo.models.base import SAMPLE_RATE, WINDOW_SAMPLES, require_block_encoder
from avdemo.models.sound_classifier import SoundClassifier
from tests.fakes import CONCEPTS, FakeAudioEncoder, FakeImageEncoder, draw_concepts, synthesize_concept
from tests.media_factories import make_audio, make_video

CHANGE_SECONDS = 6


@pytest.fixture(scope="module")
def audio_path(tmp_path_factory):
    """A dog, and from CHANGE_SECONDS a sheep."""
    waveform = np.concatenate([synthesize_concept(name, CHANGE_SECONDS) for name in ("dog", "sheep")])
    return make_audio(tmp_path_factory.mktemp("audio") / "animals.wav", waveform)


def extract_features(runtime, clip, context_seconds):
    return concatenate_features(list(iter_audio_features(runtime.features, clip, context_seconds)))


def test_each_second_is_encoded_once(isolated_runtime, audio_path):
    extract_features(isolated_runtime, avdemo.load(audio_path), 2.0)
    assert sum(isolated_runtime.encoders.audio.batch_sizes) * 2.0 == 2 * CHANGE_SECONDS


def test_weights_without_a_context_length_get_separately_encoded_windows(runtime, audio_path):
    clip = avdemo.load(audio_path)
    context_seconds = SoundClassifier.config_type.from_format_1_header(
        {"sounds": [], "looks": []}
    ).context_seconds
    expected = concatenate_features(list(runtime.features.iter_chunks(AudioExtractor(), clip)))
    assert np.array_equal(extract_features(runtime, clip, context_seconds).embeddings, expected.embeddings)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(0, 11.9), st.floats(0.01, 12), st.sampled_from([0.5, 1.0, 2.0, 4.0]))
def test_pooled_windows_describe_their_own_time(runtime, audio_path, start, duration, context_seconds):
    clip = avdemo.load(audio_path, start=start, end=min(start + duration, 2 * CHANGE_SECONDS))
    features = extract_features(runtime, clip, context_seconds)
    assert np.array_equal(features.window_times, extract_features(runtime, clip, None).window_times)
    is_unmixed = np.abs(features.window_times - CHANGE_SECONDS) > 2.5
    frequencies = np.where(
        features.window_times < CHANGE_SECONDS, CONCEPTS["dog"].frequency, CONCEPTS["sheep"].frequency
    )
    is_correct = features.embeddings.argmax(1) == frequencies // FakeAudioEncoder.BAND_HZ
    assert is_correct[is_unmixed].all()


def test_window_at_a_change_holds_both_sounds_in_proportion(runtime, audio_path):
    features = extract_features(runtime, avdemo.load(audio_path), 2.0)
    (embedding,) = features.embeddings[features.window_times == CHANGE_SECONDS + 0.25]
    assert embedding[CONCEPTS["dog"].frequency // FakeAudioEncoder.BAND_HZ] ** 2 == pytest.approx(
        0.375, abs=0.01
    )


def test_single_chunk_equals_that_of_the_whole_clip(runtime, audio_path, tmp_path):
    clip = avdemo.load(make_video(tmp_path / "dog.mp4", [draw_concepts("dog")] * 300), audio_path)
    for index, expected in enumerate(iter_audio_features(runtime.features, clip, 2.0, is_frame_aligned=True)):
        assert np.array_equal(
            extract_audio_chunk(runtime.features, clip, 2.0, index).embeddings, expected.embeddings
        )


def test_invalid_context_length_is_named(runtime, audio_path):
    with pytest.raises(InputError, match=r"context_seconds .* got 3\.0"):
        extract_features(runtime, avdemo.load(audio_path), 3)


def test_encoder_without_blocks_is_named():
    with pytest.raises(InputError, match=r"fake/image.*encode_blocks"):
        require_block_encoder(FakeImageEncoder())


def test_whisper_blocks_pool_to_the_embedding_of_their_window(real_runtime):
    noise = np.random.default_rng(0).normal(0, 0.05, WINDOW_SAMPLES).astype(np.float32)
    waveforms = (noise + np.pad(synthesize_concept("dog", 1, SAMPLE_RATE), (0, SAMPLE_RATE)))[None]
    encoder = real_runtime.encoders.audio
    pooled = encoder.pool_blocks(encoder.encode_blocks(waveforms, 4)[0], np.full((1, 4), 0.25))
    assert pooled == pytest.approx(encoder.encode_windows(waveforms), rel=0.01, abs=0.005)
