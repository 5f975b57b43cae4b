import json
import shutil

import numpy as np
import pytest
import torch

import avdemo
from avdemo.media import write_picture
from avdemo.tasks.spatial import dataset, evaluate, simulation, train
from avdemo.tasks.spatial.model import AvsaModel, Stage
from avdemo.training.report import Metric
from avdemo.weights import load_weights
from tests.ambisonic_fixtures import (
    VISIBLE_AZIMUTHS,
    compute_angle_error,
    draw_concept_panorama,
    encode_ambisonics,
    encode_concept,
    synthesize_noise,
)
from tests.fakes import draw_concepts, synthesize_concept
from tests.media_factories import make_audio, make_video
from tests.scenes import MEDIA_SAMPLE_RATE
from tests.tasks.legacy_checkpoints import downgrade_checkpoints
from tools.fit_thresholds import OBJECTIVES

TRAINING_OPTIONS = {"steps": 2, "from_scratch": True}


def write_manifest(directory, rows):
    (directory / "manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))


def write_flat_video(directory, name):
    waveform = synthesize_concept(name, 2)
    make_video(directory / f"{name}.mp4", [draw_concepts(name)] * 10, 5, waveform, MEDIA_SAMPLE_RATE)


def write_spherical_video(path, name):
    make_video(path, [draw_concept_panorama()] * 10, 5, encode_concept(name, 2), MEDIA_SAMPLE_RATE)


def write_empty_panorama(path):
    write_picture(path, draw_concepts(None, width=360, height=180))


@pytest.fixture(scope="module")
def tokens():
    """Visual tokens at one yaw, and audio tokens."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(1, 4, 57, generator=generator), torch.randn(4, 57, generator=generator)


@pytest.fixture(scope="module")
def video_directory(tmp_path_factory):
    """Two flat videos to train on, a third marked as test, and two 360° videos for validation."""
    directory = tmp_path_factory.mktemp("videos")
    for name in "horse", "piano", "rain":
        write_flat_video(directory, name)
    for name in "dog", "sheep":
        write_spherical_video(directory / f"{name}.mp4", name)
    splits = {"dog": "val", "sheep": "val", "rain": "test"}
    write_manifest(directory, [{"file": f"{name}.mp4", "split": split} for name, split in splits.items()])
    return directory


@pytest.fixture(scope="module")
def data_directories(video_directory, tmp_path_factory):
    panorama_directory = tmp_path_factory.mktemp("panoramas")
    write_empty_panorama(panorama_directory / "panorama.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dataset, "SCENES_PER_CLIP", 1)
        patch.setattr("avdemo.training.trainer.VALIDATION_BATCHES", 2)
        yield [video_directory, panorama_directory]


@pytest.fixture(scope="module")
def weights_path(data_directories, runtime, tmp_path_factory):
    return train.train_avsa(
        data_directories, tmp_path_factory.mktemp("avsa"), **TRAINING_OPTIONS, runtime=runtime
    )


def test_scores_are_equivariant_to_the_order_of_viewpoints(runtime, tokens):
    network = runtime.load_model(AvsaModel).alignment
    visual_tokens, audio_tokens = tokens
    order = [2, 0, 3, 1]
    expected_logits = network(visual_tokens, audio_tokens)[:, order][..., order]
    assert network(visual_tokens[:, order], audio_tokens[order]) == pytest.approx(expected_logits, abs=1e-4)


@pytest.mark.parametrize(
    ("stage", "is_independent"), [(Stage.correspondence, True), (Stage.alignment, False)]
)
def test_only_the_alignment_stage_attends_to_other_viewpoints(runtime, tokens, stage, is_independent):
    network = runtime.load_model(AvsaModel).get_network(stage)
    visual_tokens, audio_tokens = tokens
    single_logit = network(visual_tokens[:, :1], audio_tokens[:1])
    joint_logit = network(visual_tokens, audio_tokens)[:, :1, :1]
    assert torch.allclose(single_logit, joint_logit, atol=1e-3) == is_independent


def test_simulated_source_is_visible_in_its_direction_across_the_seam(tmp_path):
    white_frames = [np.full((60, 80, 3), 255, "u1")] * 25
    clip = avdemo.load(make_video(tmp_path / "white.mp4", white_frames, sound=synthesize_noise(1)))
    placements = [simulation.Placement(clip, start=0, azimuth=175, elevation=20, width_degrees=40)]
    is_white = simulation.render_frames(np.zeros((180, 360, 3), "u1"), placements, 1)[0, ..., 0] > 128
    assert np.argwhere(np.roll(is_white, 180, 1)).mean(0) == pytest.approx((90 - 20, 180 + 5), abs=2)
    sound_field = simulation.render_sound_field(placements, 1, np.random.default_rng(0))
    channel_gains = sound_field @ sound_field[0] / (sound_field[0] @ sound_field[0])
    assert channel_gains == pytest.approx(encode_ambisonics([1], 175, 20).ravel(), abs=0.35)


def test_flat_videos_need_a_panorama(video_directory, runtime, tmp_path):
    with pytest.raises(avdemo.InputError, match="equirectangular photo"):
        train.train_avsa([video_directory], tmp_path, **TRAINING_OPTIONS, runtime=runtime)


@pytest.mark.slow
def test_training_uses_recorded_and_simulated_scenes(weights_path):
    header = load_weights(weights_path, "avsa", {}).header
    assert header["scenes"] == 2
    assert header["validation_scenes"] == 2


@pytest.mark.slow
def test_trained_weights_estimate_a_rotation(weights_path, video_directory, runtime, tmp_path):
    audio_path = make_audio(tmp_path / "rotated.wav", encode_concept("dog", 2, 70))
    clip = avdemo.load(video_directory / "dog.mp4", audio_path)
    result = avdemo.map_sphere(clip, weights=weights_path, runtime=runtime)
    assert compute_angle_error(result.likeliest_rotation, 70) < 15
    assert result.made_with["weights"] == load_weights(weights_path, "avsa", {}).digest


@pytest.mark.slow
def test_checkpoints_with_format_1_keys_resume(
    weights_path, data_directories, runtime, tmp_path, monkeypatch
):
    shutil.copytree(weights_path.parent / "work", tmp_path / "work")
    downgrade_checkpoints(AvsaModel, tmp_path)
    monkeypatch.setattr(train, "_compute_contrastive_loss", lambda *_: pytest.fail("A stage restarted."))
    resumed_path = train.train_avsa(data_directories, tmp_path, **TRAINING_OPTIONS, runtime=runtime)
    assert resumed_path.read_bytes() == weights_path.read_bytes()


@pytest.mark.slow
def test_fine_tuning_leaves_the_loaded_weights_unchanged(weights_path, data_directories, runtime, tmp_path):
    shutil.copytree(weights_path.parent / "work", tmp_path / "work")
    default_model = runtime.load_model(AvsaModel)
    expected_state = {key: tensor.clone() for key, tensor in default_model.state_dict().items()}
    path = train.train_avsa(data_directories, tmp_path, steps=1, runtime=runtime)
    torch.testing.assert_close(default_model.state_dict(), expected_state)
    assert torch.equal(runtime.load_model(AvsaModel, path).semantic_axes, default_model.semantic_axes)


@pytest.mark.slow
def test_evaluation_scores_yaws_with_the_sign_that_it_applies(tmp_path, monkeypatch, runtime):
    monkeypatch.setattr(evaluate, "SCENES_PER_CLIP", 1)
    monkeypatch.setattr(evaluate, "SCENE_SECONDS", 1)
    monkeypatch.setattr(evaluate, "RECORDING_YAWS_DEGREES", [100])
    clip_directory = tmp_path / "clips"
    clip_directory.mkdir()
    for name in "dog", "sheep":
        write_flat_video(clip_directory, name)
    write_manifest(clip_directory, [{"file": f"{name}.mp4", "split": "test"} for name in ("dog", "sheep")])
    spatial_directory = tmp_path / "spatial"
    spatial_directory.mkdir()
    write_empty_panorama(spatial_directory / "panorama.png")
    for name in "chart", "recording":
        write_spherical_video(spatial_directory / f"{name}.mp4", "dog")
    known_sources = [{"label": "bark", "azimuth": VISIBLE_AZIMUTHS["dog"], "elevation": 0}]
    write_manifest(
        spatial_directory,
        [
            {"file": "panorama.png"},
            {"file": "chart.mp4", "known_sources": known_sources},
            {"file": "recording.mp4"},
        ],
    )

    report = evaluate.evaluate_spatial(tmp_path, runtime=runtime)
    assert OBJECTIVES["avsa"].score_report(report) > 0
    median_error = Metric.median_angular_error_degrees
    assert report.get_result("directions", median_error, subset="one source").sample_size == 2
    assert report.get_result("yaw", median_error, "alignment").value < 15
    assert report.get_result("yaw", Metric.accuracy, "alignment", "aligned scores higher").value == 1
    assert (
        report.get_result("recording_directions", median_error, subset="chart.mp4: bark, named dog").value < 2
    )
    assert report.get_result("recording_yaw", median_error, subset="recording.mp4").value < 15


def test_single_source_trials_have_small_errors_for_broadband_audio(tmp_path, monkeypatch):
    """The concepts' pure tones are unsuitable: reverberation biases their intensity vectors."""
    monkeypatch.setattr(evaluate, "SCENE_SECONDS", 1)
    path = make_video(
        tmp_path / "noise.mp4", [draw_concepts(None)] * 5, 5, synthesize_noise(1), MEDIA_SAMPLE_RATE
    )
    errors = evaluate._run_single_source_trials([avdemo.load(path)] * 2, tmp_path, np.random.default_rng(0))
    assert max(errors) < 5
