import json

import numpy as np
import pytest

from avdemo.errors import InputError
from avdemo.media import write_picture
from avdemo.tasks.foley import evaluate_photos, evaluate_prompts
from avdemo.tasks.foley.evaluate import evaluate_foley
from avdemo.tasks.foley.evaluate_sources import ClipOutcome, score_outcomes
from avdemo.tasks.foley.evaluation_classifier import EvaluationClassifier, WindowEmbedder
from avdemo.tasks.foley.im2wav import sampling, vocoder
from avdemo.tasks.foley.im2wav.model import Im2Wav
from avdemo.tasks.foley.metrics import (
    compute_chance_matches,
    compute_frechet_distance,
    compute_kl_divergence,
    count_matched_onsets,
)
from avdemo.training.report import Metric
from tests.fakes import FakeAudioEncoder, draw_concepts
from tests.media_factories import make_audio, make_video
from tests.scenes import load_animal_audio, synthesize_bounces


def write_manifest(directory, rows):
    lines = [json.dumps({"split": "test", **row}) for row in rows]
    (directory / "manifest.jsonl").write_text("\n".join(lines))


@pytest.fixture(autouse=True)
def shorten_prompt_evaluation(monkeypatch):
    pair = evaluate_prompts.PromptPair("dog", "pitch", "a tiny dog", "a huge dog")
    monkeypatch.setattr(evaluate_prompts, "load_prompt_pairs", lambda split: [pair])
    monkeypatch.setattr(evaluate_prompts, "SEEDS_PER_PROMPT", 1)
    monkeypatch.setattr(evaluate_prompts, "TRACK_SECONDS", 0.5)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Dog and sheep have enough recordings for the classifier, and horse has one too few."""
    directory = tmp_path_factory.mktemp("foley-data")
    for name in "sounds", "imagehear", "clips":
        (directory / name).mkdir()
    sound_rows = []
    for label, audio_name, count in ("dogs", "dog", 8), ("sheep", "sheep", 8), ("horse", "fiddle", 7):
        samples = load_animal_audio(audio_name, 1)
        for index in range(count):
            path = make_audio(directory / "sounds" / f"{label}{index}.wav", np.roll(samples, 3000 * index))
            sound_rows.append({"file": path.name, "label": label})
    write_manifest(directory / "sounds", sound_rows)
    labels = ["dog", "sheep", "horse"]
    for label in labels:
        write_picture(directory / "imagehear" / f"{label}.png", draw_concepts(label))
    write_manifest(directory / "imagehear", [{"file": f"{label}.png", "label": label} for label in labels])
    make_video(
        directory / "clips" / "still.mp4", [draw_concepts(None)] * 50, sound=synthesize_bounces(2, 0)[1]
    )
    make_video(directory / "clips" / "dog.mp4", [draw_concepts("dog")] * 10)
    make_video(directory / "clips" / "sheep.mp4", [draw_concepts("sheep")] * 10)
    clip_rows = [{"file": f"{label}.mp4", "label": label, "split": "val"} for label in ("dog", "sheep")]
    write_manifest(directory / "clips", [{"file": "still.mp4", "label": "hammer"}, *clip_rows])
    return directory


@pytest.mark.slow
def test_the_test_report_covers_the_codec_the_engines_and_the_onsets(data_directory, runtime, monkeypatch):
    monkeypatch.setattr(evaluate_photos, "SEEDS_PER_PHOTO", 1)
    monkeypatch.setattr(evaluate_photos, "TRACK_SECONDS", 2.0)
    monkeypatch.setattr(sampling, "UP_STEP_COUNT", 1)
    monkeypatch.setattr(vocoder, "GRIFFIN_LIM_ITERATIONS", 2)
    report = evaluate_foley(data_directory, evaluation_encoder=FakeAudioEncoder(), runtime=runtime)
    assert [result.subset for result in report.sections[0].results] == ["", "dog", "sheep"]
    assert report.get_result("classifier", Metric.balanced_accuracy).value == 1
    assert report.get_result("codec", Metric.accuracy, "Low and Up").value >= 0.85
    assert report.get_result("photos", Metric.accuracy, "library").sample_size == 2
    assert report.get_result("prompts", Metric.pairwise_accuracy, "im2wav").sample_size == 1
    coverage = report.get_result("photos", Metric.class_coverage, "library")
    assert (coverage.value, coverage.sample_size) == (1, 3)
    for ablation in "guidance", "Up", "per-frame":
        assert report.get_result("photos", Metric.frechet_distance, f"im2wav without {ablation}").value > 0
    assert report.get_result("onsets", Metric.recall, "library").value == 0  # the video shows no source


def test_validation_uses_video_frames_and_omits_the_codec(data_directory, runtime, monkeypatch):
    monkeypatch.setattr(evaluate_photos, "METHODS", {"library": evaluate_photos.METHODS["library"]})
    report = evaluate_foley(data_directory, "val", evaluation_encoder=FakeAudioEncoder(), runtime=runtime)
    assert [section.key for section in report.sections] == ["classifier", "photos", "prompts", "sources"]
    assert report.get_result("photos", Metric.accuracy, "library").sample_size == 6


def test_sources_are_scored_against_the_labels_without_the_classifier(data_directory, runtime):
    report = evaluate_foley(data_directory, "val", sections="sources", runtime=runtime)
    recall = report.get_result("sources", Metric.recall, "played")
    assert (recall.value, recall.sample_size, recall.baseline.value) == (1, 2, 0.5)
    assert report.get_result("sources", Metric.false_positive_rate, "played").value == 0


def test_ambience_is_no_false_positive_and_an_unsupported_source_is_no_miss():
    outcomes = [
        ClipOutcome(["dog"], ["dog", "forest"]),
        ClipOutcome(["cat"], ["dog"], suggested_classes=["cat"]),
        ClipOutcome([], ["room tone"]),
    ]
    assert [result.value for result in score_outcomes(outcomes)] == [0.5, pytest.approx(1 / 3), 1]


def test_a_prompt_pair_passes_only_in_its_expected_order(real_runtime, monkeypatch):
    model = real_runtime.load_model(Im2Wav)
    for prompts, expected in (("loud rain", "faint rain"), 1), (("faint rain", "loud rain"), 0):
        pairs = [evaluate_prompts.PromptPair("rain", "level", *prompts)]
        monkeypatch.setattr(evaluate_prompts, "load_prompt_pairs", lambda split, pairs=pairs: pairs)
        section = evaluate_prompts.evaluate_prompts(model, "val", real_runtime)
        assert {result.value for result in section.results} == {expected}


def test_the_classifier_needs_two_classes(tmp_path, runtime):
    write_manifest(tmp_path, [{"file": f"{index}.wav", "label": "dog"} for index in range(8)])
    with pytest.raises(InputError, match=r"at least 2 classes.*found 1"):
        EvaluationClassifier.from_directory(tmp_path, WindowEmbedder(FakeAudioEncoder(), runtime.features))


def test_a_waveform_is_encoded_once(isolated_runtime):
    embedder = WindowEmbedder(FakeAudioEncoder(), isolated_runtime.features)
    waveform = np.random.default_rng(0).normal(size=80_000).astype(np.float32)
    embedder.embed_waveform(waveform)
    embedder.embed_waveform(waveform)
    assert embedder.encoder.batch_sizes == [2]


def test_chance_matches_are_the_mean_over_random_onsets():
    reference_times = np.array([0.02, 2.0, 4.5])
    rng = np.random.default_rng(0)
    counts = [count_matched_onsets(reference_times, rng.uniform(0, 5, 7)) for _ in range(4000)]
    assert compute_chance_matches(reference_times, 7, 5) == pytest.approx(np.mean(counts), rel=0.05)


def test_no_onset_matches_an_empty_list():
    assert count_matched_onsets(np.array([0.02, 2.0]), np.zeros(0)) == 0


def test_the_frechet_distance_of_a_translation_is_its_squared_norm():
    embeddings = np.random.default_rng(0).normal(size=(200, 4))
    assert compute_frechet_distance(embeddings, embeddings + 1.5) == pytest.approx(9, abs=1e-6)


def test_the_kl_divergence_of_one_class_from_two_equal_classes_is_log_2():
    assert compute_kl_divergence(np.array([[50.0, 0.0]]), np.zeros(2)) == pytest.approx(np.log(2))
