import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy.signal import resample_poly
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import avdemo
from avdemo.cli import main
from avdemo.media import write_picture
from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.models.base import SAMPLE_RATE
from avdemo.ontology.classes import get_role
from avdemo.progress import ignore_progress
from avdemo.tasks.foley.attributes import Attributes
from avdemo.tasks.foley.description_model import Style, StyleEncoder
from avdemo.tasks.foley.engine import AudioRequest
from avdemo.tasks.foley.im2wav import engine, sampling, train, vocoder
from avdemo.tasks.foley.im2wav.adapter import StyleAdapter
from avdemo.tasks.foley.im2wav.codec import MAX_UP_CODE
from avdemo.tasks.foley.im2wav.dataset import load_recordings
from avdemo.tasks.foley.im2wav.losses import Im2WavLosses
from avdemo.tasks.foley.im2wav.model import Im2Wav
from avdemo.tasks.foley.im2wav.priors import (
    CONDITIONING_DIM,
    CONTEXT_TOKENS,
    KeyValueCache,
    LowConditioning,
    LowPrior,
    Timing,
)
from avdemo.tasks.foley.im2wav.sampling import SamplingOptions
from avdemo.tasks.foley.im2wav.sequences import SequenceSampler, SpectrogramDataset, TokenDataset
from avdemo.tasks.foley.im2wav.styles import StyleDataset, describe_recordings
from avdemo.tasks.foley.im2wav.vocoder import compute_spectrogram, invert_spectrogram
from avdemo.tasks.foley.loudness import detect_onsets
from avdemo.tasks.foley.metrics import count_matched_onsets
from avdemo.tasks.foley.mixer import GainCurve, Layer, mix_layers
from avdemo.training.artifacts import read_checkpoint, write_checkpoint
from avdemo.weights import load_weights, migrate_keys, save_weights
from tests.fakes import draw_concepts
from tests.media_factories import make_audio, make_video, synthesize_tone
from tests.scenes import EXAMPLES, load_animal_audio
from tests.tasks.foley.sound_classification import classify_audio

META = torch.device("meta")


@pytest.fixture(scope="module")
def shipped_model():
    """Loading it loads no encoder."""
    return avdemo.Runtime().load_model(Im2Wav)


@pytest.fixture
def empty_photo(tmp_path):
    write_picture(tmp_path / "empty.png", draw_concepts(None))
    return avdemo.load(tmp_path / "empty.png")


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    """A directory with a custom class. Training steps are made cheap."""
    monkeypatch.setattr(train, "TRAINING_BATCH_TOKENS", 408)
    monkeypatch.setattr(train, "VALIDATION_BATCH_TOKENS", 204)
    monkeypatch.setattr("avdemo.training.trainer.VALIDATION_BATCHES", 1)
    # Muon orthogonalizes in bfloat16, which takes seconds for each step on a CPU that emulates it.
    monkeypatch.setattr(torch.optim, "Muon", partial(torch.optim.Muon, ns_steps=0))
    directory = tmp_path / "data"
    (directory / "theremin").mkdir(parents=True)
    make_audio(directory / "theremin" / "a.wav", synthesize_tone(16, 700))
    return directory


def create_request(sound_class, **fields):
    return AudioRequest(
        sound_class=sound_class, role=get_role(sound_class), seed=0, target_lufs=-20, **fields
    )


def compute_cow_spectrogram():
    return compute_spectrogram(torch.from_numpy(avdemo.load(EXAMPLES / "cow.ogg").sound(SAMPLE_RATE)))


def create_low_inputs(batch_size, token_count):
    torch.manual_seed(0)
    class_vectors = torch.randn(2, batch_size, token_count, CONDITIONING_DIM)
    conditioning = LowConditioning(*class_vectors, torch.randint(len(Timing), (batch_size, token_count)))
    return torch.randn(batch_size, token_count, LowPrior.HIDDEN_DIM), conditioning


def test_up_codes_are_bounded_integers_that_reduce_the_reconstruction_error(shipped_model):
    spectrogram = compute_cow_spectrogram()
    low_tokens, up_codes = shipped_model.codec.encode_spectrogram(spectrogram)
    assert torch.equal(up_codes, up_codes.round())
    assert up_codes.abs().max() <= MAX_UP_CODE
    error = (shipped_model.codec.decode_tokens(low_tokens, up_codes) - spectrogram).std()
    low_only_error = (shipped_model.codec.decode_tokens(low_tokens, None) - spectrogram).std()
    assert error < 0.75 * low_only_error
    assert error < 0.3 * spectrogram.std()


def test_the_codec_preserves_the_sound_class(shipped_model, real_runtime):
    codec = shipped_model.codec
    spectrogram = codec.decode_tokens(*codec.encode_spectrogram(compute_cow_spectrogram()))
    waveform = invert_spectrogram(spectrogram, torch.Generator()).numpy()
    assert classify_audio(waveform, real_runtime, SAMPLE_RATE)[0] == "cow"


def test_the_vocoder_preserves_the_frequency_and_onset_of_a_tone():
    samples = np.r_[np.zeros(8000), synthesize_tone(0.5, 660, SAMPLE_RATE)].astype(np.float32)
    waveform = invert_spectrogram(compute_spectrogram(torch.from_numpy(samples)), torch.Generator()).numpy()
    assert np.abs(np.fft.rfft(waveform)).argmax() == pytest.approx(660, abs=8)
    assert np.flatnonzero(np.abs(waveform) > 0.3 * waveform.max())[0] == pytest.approx(8000, abs=240)


def test_cached_decoding_matches_the_full_forward_pass(shipped_model):
    prior = shipped_model.low_prior
    embeddings, conditioning = create_low_inputs(2, 9)
    condition = prior.embed_conditioning(conditioning)
    caches = [KeyValueCache(9) for _ in prior.layers]
    states = [prior(embeddings[:, [step]], condition[:, [step]], caches) for step in range(9)]
    assert torch.allclose(torch.cat(states, 1), prior(embeddings, condition), atol=1e-3)


def test_the_cache_returns_the_last_tokens_of_the_context():
    cache = KeyValueCache(CONTEXT_TOKENS + 5)
    for step in range(CONTEXT_TOKENS + 5):
        content = cache.append_token(torch.full((2, 1, 1, 1, 1), step))
    assert content[0].flatten().tolist() == list(range(5, CONTEXT_TOKENS + 5))


def test_a_neutral_style_and_an_untrained_adapter_leave_the_class_vector_unchanged(shipped_model):
    class_vectors = shipped_model.project_classes(shipped_model.low_prior)[:3]
    residuals = torch.zeros(3, shipped_model.config.image_dim)
    attributes = torch.zeros(3, 4)
    assert torch.equal(shipped_model.adapter(class_vectors, residuals, attributes), class_vectors)
    assert not torch.equal(shipped_model.adapter(class_vectors, residuals, attributes + 1), class_vectors)
    untrained_adapter = StyleAdapter(shipped_model.config.image_dim, 8)
    assert torch.equal(untrained_adapter(class_vectors, residuals + 1, attributes + 1), class_vectors)


def test_each_token_is_conditioned_on_its_own_frame(shipped_model):
    request = create_request("dog", duration=2, frame_times=np.array([0, 1.0]))
    style = Style(np.eye(2, shipped_model.config.image_dim), np.zeros((2, 4)))
    synthesizer = engine._CueSynthesizer(shipped_model, request, style, SamplingOptions())
    vectors = synthesizer._build_conditioning([engine._Window(0, 50)]).low_vectors[0]
    assert (vectors.diff(dim=0).abs().amax(1) > 1e-4).nonzero().tolist() == [[24]]


@pytest.mark.parametrize("attributes", [Attributes(pitch=-1.5, tempo=1), Attributes(pitch=1.5, tempo=-1)])
def test_a_style_moves_neither_the_impacts_nor_the_end_of_a_cue(shipped_model, attributes):
    request = create_request("wood hit", duration=1.6, impact_times=np.array([0.3, 1.2]))
    style = Style(np.zeros((1, shipped_model.config.image_dim)), np.array([attributes]))
    synthesizer = engine._CueSynthesizer(shipped_model, request, style, SamplingOptions())
    [excerpt] = synthesizer.iter_excerpts(ignore_progress)
    assert len(excerpt.samples) / excerpt.sample_rate == pytest.approx(1.6, abs=1e-3)
    onsets = detect_onsets(resample_poly(excerpt.samples, OUTPUT_SAMPLE_RATE, excerpt.sample_rate))
    assert count_matched_onsets(request.impact_times, onsets) == 2


def test_the_bandwidth_extension_keeps_the_low_band_and_adds_treble_only_to_noise(shipped_model):
    noise = torch.randn(SAMPLE_RATE, generator=torch.Generator().manual_seed(0))
    tone = torch.from_numpy(synthesize_tone(1, 440, SAMPLE_RATE)).float()
    waveforms = torch.stack([noise, tone])
    extended = shipped_model.bandwidth_extender.extend_waveforms(waveforms, torch.Generator())
    assert torch.allclose(extended[1, 2000:-2000:2], tone[1000:-1000], atol=1e-2)
    power = torch.fft.rfft(extended).abs().square()
    treble_fractions = power[:, 8200:].sum(1) / power.sum(1)
    assert treble_fractions[0] > 0.02
    assert treble_fractions[1] < 1e-5


def test_weights_without_an_adapter_or_a_bandwidth_extension_load_and_play(shipped_model, tmp_path):
    runtime = avdemo.Runtime()
    weights = load_weights(runtime.settings.weights_directory / "im2wav.safetensors", "im2wav", {})
    tensors = {
        key: tensor for key, tensor in weights.tensors.items() if not key.startswith(("adapter", "bandwidth"))
    }
    header = weights.header | {"config": {"class_names": shipped_model.supported_classes}}
    save_weights(tmp_path / "im2wav.safetensors", tensors, header)
    sound_engine = engine.Im2WavEngine(runtime.load_model(Im2Wav, tmp_path), SamplingOptions(), runtime)
    [excerpt] = sound_engine.render_cue(create_request("rain", duration=0.3), ignore_progress)
    assert excerpt.sample_rate == SAMPLE_RATE
    assert excerpt.samples.any()


def test_without_per_frame_conditioning_a_cue_follows_the_whole_timeline(shipped_model):
    runtime = avdemo.Runtime()
    dog_embedding, cow_embedding = runtime.load_prompt_encoder().embed_prompts(["a dog", "a cow"])
    sound_engine = engine.Im2WavEngine(
        shipped_model, SamplingOptions(use_per_frame_conditioning=False), runtime
    )
    request = create_request("dog", duration=0.3, frame_times=np.zeros(1), timeline_embedding=cow_embedding)
    [dog_excerpt] = sound_engine.render_cue(
        replace(request, frame_embeddings=dog_embedding[None]), ignore_progress
    )
    cow_request = replace(request, sound_class="cow", frame_embeddings=cow_embedding[None])
    [cow_excerpt] = sound_engine.render_cue(cow_request, ignore_progress)
    assert np.array_equal(dog_excerpt.samples, cow_excerpt.samples)


class DeviceCheck(TorchFunctionMode):
    """Fails if an operation mixes devices. The meta device alone tolerates CPU operands in some."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        tensors = [leaf for leaf in tree_leaves((arguments, keywords)) if torch.is_tensor(leaf) and leaf.ndim]
        assert len({tensor.device for tensor in tensors}) <= 1, function
        if function is torch.istft:  # it reads the window's values, which a meta tensor lacks
            spectrum, _, hop_samples = arguments
            return spectrum.real.new_empty(*spectrum.shape[:-2], (spectrum.shape[-1] - 1) * hop_samples)
        return function(*arguments, **(keywords or {}))


def test_sampling_and_the_vocoder_run_on_the_device_of_the_model(shipped_model, monkeypatch):
    monkeypatch.setattr(sampling, "UP_STEP_COUNT", 1)
    monkeypatch.setattr(vocoder, "GRIFFIN_LIM_ITERATIONS", 1)
    model = shipped_model.copy_for_sampling(META)
    style = Style(np.zeros((1, model.config.image_dim)), np.ones((1, 4)))
    synthesizer = engine._CueSynthesizer(model, create_request("dog", duration=1), style, SamplingOptions())
    with DeviceCheck():
        conditioning = synthesizer._build_conditioning([engine._Window(0, 3)])
        spectrograms = sampling.sample_spectrograms(model, conditioning, SamplingOptions(), torch.Generator())
        waveforms, _ = synthesizer._synthesize_waveforms(spectrograms)
    assert waveforms.device == META
    assert shipped_model.class_embeddings.device.type == "cpu"


def test_every_training_loss_runs_on_the_device_of_the_model(data_directory, runtime):
    model = runtime.load_model(Im2Wav)
    recordings = [
        item._replace(sound_class="dog", samples=item.samples[:8000])
        for item in load_recordings([data_directory], runtime)
    ]
    class_names = model.supported_classes
    items = describe_recordings(recordings, StyleEncoder.from_runtime(runtime))
    token_dataset = TokenDataset(recordings, class_names, model.codec)
    losses = Im2WavLosses(model.copy_for_sampling(META), META, use_bfloat16=False)
    for compute_loss, dataset in (
        (losses.compute_codec_loss, SpectrogramDataset(recordings, class_names)),
        (losses.compute_low_loss, token_dataset),
        (losses.compute_up_loss, token_dataset),
        (losses.compute_adapter_loss, StyleDataset(items, class_names, model.codec)),
    ):
        with DeviceCheck():
            assert compute_loss(dataset, CONTEXT_TOKENS, np.random.default_rng(0)).device == META


def test_a_crop_stays_within_one_recording():
    sampler = SequenceSampler([4, 7, 4], [3, 50, 20])
    token_indices, recording_indices = sampler.sample_crops(40, 12, np.random.default_rng(0))
    recording_by_token = torch.tensor([0] * 3 + [1] * 50 + [2] * 20)
    assert torch.equal(recording_by_token[token_indices], recording_indices[:, None].expand(-1, 12))


@pytest.mark.slow
def test_training_the_adapter_leaves_the_classes_and_the_priors_unchanged(data_directory, tmp_path, runtime):
    with pytest.raises(avdemo.InputError, match="none of Im2Wav's classes"):
        train.train_im2wav_adapter([data_directory], tmp_path, runtime=runtime)
    make_audio(data_directory / "dog.wav", load_animal_audio("dog", 5))
    arguments = ["train", "im2wav-adapter", str(data_directory), "-o", str(tmp_path), "--steps", "3"]
    assert main(arguments, runtime=runtime) == 0
    model = runtime.load_model(Im2Wav, tmp_path)
    pretrained_model = runtime.load_model(Im2Wav)
    assert model.supported_classes == pretrained_model.supported_classes
    torch.testing.assert_close(model.low_prior.state_dict(), pretrained_model.low_prior.state_dict())
    report = load_weights(tmp_path / "im2wav.safetensors", "im2wav", {}).header["training"]["adapter"]
    assert report["loss"] < report["loss_before"]


@pytest.mark.slow
def test_a_long_track_has_no_gaps_between_its_windows(shipped_model, monkeypatch):
    monkeypatch.setattr(engine, "MAX_WINDOW_TOKENS", 60)  # three windows
    sound_engine = engine.Im2WavEngine(shipped_model, SamplingOptions(), avdemo.Runtime())
    excerpts = sound_engine.render_cue(create_request("rain", duration=7), ignore_progress)
    layer = Layer(excerpts, 0, GainCurve(times=np.zeros(1), gain=np.ones(1), pan=np.zeros(1)))
    samples = next(mix_layers([layer], 7 * OUTPUT_SAMPLE_RATE)).mean(0)
    levels = samples[4800:-4800].reshape(-1, 9600).std(1)
    assert levels.min() > 0.25 * np.median(levels)


def test_sampled_tokens_belong_to_their_class():
    sampler = SequenceSampler([4, 7, 4], [3, 50, 20])
    token_indices, class_indices = sampler.sample_indices(40, 30, np.random.default_rng(0))
    assert torch.equal(class_indices, torch.tensor([4] * 3 + [7] * 50 + [4] * 20)[token_indices])
    assert (class_indices[:, 0] != class_indices[:, -1]).any()


def test_test_recordings_and_restrictive_licenses_are_excluded(tmp_path, runtime):
    fields_by_label = {
        "dog": {"licence": "CC-BY"},
        "cat": {"licence": "CC BY-SA 3.0"},
        "cow": {},
        "pig": {"licence": "CC-BY-NC"},
        "hen": {"licence": "CC0", "split": "test"},
        "owl": {"licence": "GPL-3"},
        "frog": {"license": "repo MIT; the clips' own is not stated"},
    }
    rows = [
        {"file": make_audio(tmp_path / f"{index}.wav", synthesize_tone(4)).name, "label": label, **fields}
        for index, (label, fields) in enumerate(fields_by_label.items())
    ]
    (tmp_path / "manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))
    recordings = load_recordings([tmp_path], runtime)
    assert {recording.sound_class for recording in recordings} == {"dog", "cat", "cow"}


@pytest.mark.slow
def test_fine_tuning_learns_the_classes_of_videos_and_directories(
    data_directory, empty_photo, tmp_path, runtime
):
    make_video(data_directory / "walk.mp4", [draw_concepts("dog")] * 50, 10, load_animal_audio("dog", 5))
    (data_directory / "theremin" / "broken.wav").write_bytes(b"not audio")
    arguments = ["train", "im2wav", str(data_directory), "-o", str(tmp_path), "--steps", "2"]
    assert main(arguments, runtime=runtime) == 0
    assert runtime.load_model(Im2Wav, tmp_path).supported_classes == ["dog", "theremin"]
    low_report = load_weights(tmp_path / "im2wav.safetensors", "im2wav", {}).header["training"]["low"]
    assert low_report["loss"] < low_report["loss_before"]
    track = avdemo.generate_sound(empty_photo, prompt="theremin", weights=tmp_path, length=1, runtime=runtime)
    assert track.engine == "im2wav"
    assert track.sources[0].kind == "theremin"
    assert track.samples.any()


@pytest.mark.slow
def test_training_from_scratch_resumes_checkpoints_with_format_1_keys(
    data_directory, tmp_path, runtime, monkeypatch
):
    monkeypatch.setattr(train, "KMEANS_POINTS_PER_SHAPE", 2)
    monkeypatch.setattr(train, "KMEANS_ITERATIONS", 1)
    expected_weights = train.train_im2wav(
        [data_directory], tmp_path, 1, from_scratch=True, runtime=runtime
    ).read_bytes()
    legacy_checkpoints = {}
    for path in (tmp_path / "work").glob("*.checkpoint"):
        legacy_names = {new_name: old_name for old_name, new_name in Im2Wav.key_migrations.items()}
        legacy_names["conditioning_projection"] = "see" if path.stem == "im2wav-low" else "tell"
        state = read_checkpoint(path)
        write_checkpoint(
            path, state | {key: migrate_keys(state[key], legacy_names) for key in ("network", "best")}
        )
        legacy_checkpoints[path] = path.read_bytes()
    assert len(legacy_checkpoints) == 4
    weights_path = train.train_im2wav([data_directory], tmp_path, 1, from_scratch=True, runtime=runtime)
    assert weights_path.read_bytes() == expected_weights
    assert all(path.read_bytes() == content for path, content in legacy_checkpoints.items())  # none restarted


def test_training_without_audio_is_an_input_error(tmp_path, runtime):
    with pytest.raises(avdemo.InputError, match="too little audio"):
        train.train_im2wav([tmp_path], tmp_path / "weights", runtime=runtime)
