"""The encoders call transformers' layers directly, so they are checked against its own forward passes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import avdemo
from avdemo.features.batching import encode_images
from avdemo.models import whisper_asr
from avdemo.models.base import SAMPLE_RATE, WINDOW_SAMPLES, ImageOutput
from avdemo.models.quantization import Int8Linear
from avdemo.models.whisper_encoder import compute_log_mel
from tests.media_factories import synthesize_tone
from tests.scenes import load_animal_photo, make_texture


@pytest.mark.parametrize("output", ImageOutput)
def test_pooled_embedding_equals_siglip_forward(real_runtime, output):
    encoder = real_runtime.encoders.image
    pixels = load_animal_photo("dog", 224, 224)
    inputs = torch.from_numpy(pixels).permute(2, 0, 1)[None] / 127.5 - 1
    inputs = inputs.to(real_runtime.devices.device, encoder.precision.dtype)
    expected = (
        encoder.load_vision_model(real_runtime.devices.placement)(inputs)
        .pooler_output[0]
        .float()
        .cpu()
        .numpy()
    )
    assert (
        encoder.encode_images(pixels[None].copy(), output).pooled[0] @ expected / np.linalg.norm(expected)
        > 0.999
    )


def test_texts_retrieve_their_images(real_runtime):
    images = [load_animal_photo("dog"), load_animal_photo("sheep"), make_texture(99, 77)]
    pooled = encode_images(real_runtime.encoders, images, (15, 13)).pooled
    texts = real_runtime.encoders.encode_visual_prompts(["a sheep", "a dog"])
    assert (texts @ pooled.T).argmax(1).tolist() == [1, 0]


def test_long_text_is_rejected_not_truncated(real_runtime):
    with pytest.raises(avdemo.InputError, match="too long"):
        real_runtime.encoders.encode_visual_prompts(["dog " * 100])


def test_log_mel_equals_whisper_features_up_to_an_offset():
    from transformers import WhisperFeatureExtractor

    waveform = np.random.default_rng(0).normal(0, 0.1, WINDOW_SAMPLES).astype("f4")
    expected = WhisperFeatureExtractor()(
        waveform, sampling_rate=SAMPLE_RATE, padding="longest"
    ).input_features[0]
    assert np.std(compute_log_mel(torch.from_numpy(waveform)[None])[0].numpy() - expected) < 1e-3


def test_audio_embeddings_are_gain_invariant_and_finite_for_silence(real_runtime):
    waveform = synthesize_tone(2, rate=SAMPLE_RATE) + np.random.default_rng(0).normal(
        0, 0.05, WINDOW_SAMPLES
    ).astype("f4")
    encoder = real_runtime.encoders.audio
    loud, quiet, silent = encoder.encode_windows(np.stack([waveform, waveform / 128, waveform * 0])).astype(
        "f4"
    )
    assert loud.shape == (encoder.spec.embedding_dim,)
    assert np.linalg.norm(loud - quiet) < 0.02 * np.linalg.norm(loud)
    assert np.isfinite(silent).all()


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="int8 needs x86 with AVX2")
@torch.inference_mode()
def test_int8_handles_outlier_channels_independently_of_the_batch():
    torch.manual_seed(0)
    linear = torch.nn.Linear(768, 256)
    linear.weight[:, 5] /= 60  # a trained network gives an outlier channel small weights
    tokens = torch.randn(2, 50, 768)
    tokens[..., 5] = 60
    tokens[0, 0] = 0
    quantized = Int8Linear(linear)
    expected = linear(tokens)
    assert (quantized(tokens) - expected).norm() < 0.06 * expected.norm()  # 0.12 without the rotation
    assert torch.allclose(quantized(tokens)[1, :3], quantized(tokens[1, :3]), atol=1e-5)


@pytest.mark.parametrize(
    "words",
    [["¿Qué", "tal?", "It's", "well-known."], ["Привет,", "мир!"], ["नमस्ते", "दुनिया"], ["猫", "🐈", "ok"]],
)
def test_tokens_are_merged_into_whole_words(real_runtime, words):
    tokenizer = real_runtime.encoders.speech.tokenizer
    token_ids = tokenizer.encode(" " + " ".join(words), add_special_tokens=False)
    tokens = [whisper_asr.DecodedToken(token_id, 0, np.ones(1)) for token_id in token_ids]
    merged, attention = whisper_asr.merge_tokens_into_words(tokens, tokenizer)
    assert " ".join(merged) == " ".join(words)
    assert len(merged) == len(attention) == len(words) - ("🐈" in words)


def test_loop_is_cut_after_one_repetition():
    assert whisper_asr.count_repeated_tokens([9, *[1, 2, 3, 4, 5, 6] * 3]) == 12
    assert whisper_asr.count_repeated_tokens([1, 2, 1, 2, 1, 2]) == 0


@given(st.lists(st.tuples(st.integers(0, 80), st.integers(5, 40)), min_size=1, max_size=20))
def test_alignment_finds_words_between_pauses(pause_and_word_lengths):
    expected = np.cumsum(pause_and_word_lengths).reshape(-1, 2)
    frames = np.arange(expected[-1, 1] + 20)
    spans = whisper_asr.align_words(0.1 * ((expected[:, :1] <= frames) & (frames < expected[:, 1:])))
    assert (spans[:, 0] == expected[:, 0]).all()
    assert (spans[:, 1] >= expected[:, 1]).all()
    assert (spans[:, 1] <= expected[:, 1] + whisper_asr.TAIL_FRAMES).all()
