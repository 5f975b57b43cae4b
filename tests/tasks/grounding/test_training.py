import json

import numpy as np
import pytest

import avdemo
from avdemo import cli
from avdemo.models.uboco import EventEncoder
from avdemo.tasks.grounding import evaluate
from avdemo.tasks.grounding.dataset import ExampleBuilder, extract_object_queries, remove_subjects
from avdemo.tasks.grounding.joined_video import render_joined_video
from avdemo.tasks.grounding.model import MODEL_CLASSES, Eatr, GroundingConfig, Method
from avdemo.tasks.grounding.train import train_grounding_model
from avdemo.training.moment_dataset import MomentQuery
from avdemo.training.report import Metric
from tests.fakes import CONCEPTS
from tests.moment_fixtures import convert_to_format_1_keys, make_moment_dataset, make_shot_video, write_rows
from tests.tasks.grounding.test_released_weights import RELEASED_WEIGHTS
from tools.fit_thresholds import OBJECTIVES

BOOK_QUERY = MomentQuery("a person puts a book on a shelf.", np.array([[6.0, 14.0]]), 30.0, None, "train")


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return make_moment_dataset(tmp_path_factory.mktemp("data"))


@pytest.fixture(autouse=True)
def reduce_batch_size(monkeypatch):
    monkeypatch.setattr("avdemo.tasks.grounding.train.BATCH_SIZE", 4)


@pytest.mark.slow
def test_training_lowers_the_loss_and_its_weights_select_the_method(data_directory, tmp_path, runtime):
    sources = [str(data_directory / "queries.jsonl"), str(data_directory / "videos")]
    assert cli.main(["train", "eatr", *sources, "-o", str(tmp_path), "--steps", "8"], runtime=runtime) == 0
    stage = json.loads((tmp_path / "eatr-metrics.json").read_text())["stages"]["main"]
    assert stage["selected_loss"] < stage["initial_loss"]
    clip = avdemo.load(data_directory / "videos/v6_0.0_8.0.mp4")
    result = avdemo.find_moments(clip, "a horse", weights=tmp_path, runtime=runtime)
    assert 3 < (result.moments[0].start + result.moments[0].end) / 2 < 8
    assert result.method == "eatr"
    assert result.made_with["weights"] == runtime.load_model(Eatr, tmp_path).digest


@pytest.mark.slow
@pytest.mark.parametrize("method", MODEL_CLASSES)
def test_checkpoint_with_format_1_keys_is_resumed(data_directory, tmp_path, runtime, monkeypatch, method):
    def train_one_step():
        return train_grounding_model(
            method, [data_directory], tmp_path, steps=1, runtime=runtime
        ).read_bytes()

    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("avdemo.tasks.grounding.train.CURRENT_ARCHITECTURE", {})
        expected = train_one_step()
    convert_to_format_1_keys(tmp_path / f"work/{method}.checkpoint", MODEL_CLASSES[method], RELEASED_WEIGHTS)
    monkeypatch.delattr("avdemo.tasks.grounding.train.compute_grounding_loss")  # a restart would call it
    assert train_one_step() == expected


def test_training_without_videos_is_rejected(data_directory, tmp_path, runtime, capsys):
    arguments = ["train", "eatr", str(data_directory / "queries.jsonl"), "-o", str(tmp_path)]
    assert cli.main(arguments, runtime=runtime) == 1
    assert "No query has a video" in capsys.readouterr().err


def test_event_scorer_cannot_be_trained(data_directory, tmp_path, runtime):
    with pytest.raises(avdemo.InputError, match=r"method must be one of .* got 'events'"):
        train_grounding_model("events", [data_directory], tmp_path, runtime=runtime)


def test_object_queries_are_noun_phrases_with_and_without_an_article():
    texts = [query.text for query in extract_object_queries([BOOK_QUERY])]
    assert texts == ["a book on a shelf", "book on a shelf"]


def test_subject_is_removed_from_an_action():
    assert [query.text for query in remove_subjects([BOOK_QUERY])] == ["puts a book on a shelf"]


@pytest.mark.parametrize("seed", range(10))
def test_synthetic_example_of_a_subsecond_clip_is_finite(runtime, seed):
    builder = ExampleBuilder(runtime.encoders.image, runtime.load_model(EventEncoder), GroundingConfig())
    query = MomentQuery("a block jumps", np.array([[0, 0.15]]), 0.3, None, "train")
    assert np.isfinite(builder.synthesize_example(query, np.random.default_rng(seed)).features).all()


def test_evaluation_reports_every_method_with_a_baseline(data_directory, runtime):
    report = evaluate.evaluate_grounding(data_directory, "test", runtime=runtime)
    (section,) = report.sections
    recalls = {
        result.method: (result.value, result.sample_size, result.baseline.value)
        for result in section.results
        if result.metric is Metric.r1_at_0_7
    }
    assert recalls == {"whole video": (0, 1, 0), **dict.fromkeys(Method, (1, 1, 0))}


@pytest.mark.slow
def test_evaluation_joins_captioned_videos(tmp_path, runtime, monkeypatch):
    monkeypatch.setattr(evaluate, "CLIPS_PER_SEQUENCE", 2)
    monkeypatch.setattr(evaluate, "USES_PER_CLIP", 1)
    names = ["dog", "sheep", "horse"]
    for name in names:
        make_shot_video(tmp_path / f"{name}.mp4", (name, 5))
    write_rows(
        tmp_path / "a.jsonl", *({"file": f"{name}.mp4", "label": name, "split": "test"} for name in names)
    )
    report = evaluate.evaluate_grounding(tmp_path, runtime=runtime)
    assert OBJECTIVES["uboco"].score_report(report) > 0.5
    for subset in "cuts", "dissolves":
        assert report.get_result("scenes", Metric.r1_at_0_7, "moment-detr", subset).value == 1
        assert report.get_result("scenes", Metric.specificity, "moment-detr", subset).value == 1
        assert report.get_result("boundaries", Metric.boundary_f1, "uboco", subset).value == 1


def test_evaluation_of_an_empty_split_is_rejected(tmp_path, runtime):
    with pytest.raises(avdemo.InputError, match='no query with a video and "split": "test"'):
        evaluate.evaluate_grounding(tmp_path, "test", runtime=runtime)


@pytest.mark.parametrize("dissolve_seconds", [0, 1])
def test_joined_video_changes_clip_at_the_returned_edges(tmp_path, dissolve_seconds):
    names = ["dog", "sheep", "horse"]
    colors = np.array([CONCEPTS[name].color for name in names])
    clips = [avdemo.load(make_shot_video(tmp_path / f"{name}.mp4", (name, 3)), end=2.5) for name in names]
    edges = render_joined_video(tmp_path / "joined.mp4", clips, dissolve_seconds)
    joined_clip = avdemo.load(tmp_path / "joined.mp4")
    assert edges[-1] == 7.5 - 2 * dissolve_seconds
    assert joined_clip.duration == pytest.approx(edges[-1])
    for time, pixels in joined_clip.frames(size=(32, 18)):
        nearest_index = np.abs(pixels.mean((0, 1)) - colors).sum(1).argmin()
        assert nearest_index == edges.searchsorted(time + 0.01) - 1
