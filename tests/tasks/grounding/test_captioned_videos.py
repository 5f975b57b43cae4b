import zipfile

import numpy as np
import pytest

import avdemo
from avdemo.models.uboco import EventEncoder
from avdemo.tasks.grounding import captioned_videos
from avdemo.tasks.grounding.captioned_videos import iter_word_embeddings, read_captioned_queries
from avdemo.tasks.grounding.dataset import ExampleBuilder
from avdemo.tasks.grounding.evaluate import evaluate_grounding
from avdemo.tasks.grounding.model import Eatr, GroundingConfig
from avdemo.tasks.grounding.train import train_grounding_model
from avdemo.training.report import Metric
from tests.moment_fixtures import make_moment_dataset, write_rows

CAPTIONS = ["an empty street"] * 10 + ["a chef slices bread"] * 12 + ["waves on a beach"] * 53
LABEL = {
    "query": "a chef slices bread",
    "relevant_windows": [[20, 44]],
    "relevant_clip_ids": list(range(10, 22)),
    "saliency_scores": [[4, 4, 4]] * 12,
}


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """Three videos in val.zip, of which one is for validation, and one in test/."""
    monkeypatch.setattr(captioned_videos, "VALIDATION_VIDEO_COUNT", 1)
    directory = tmp_path / "qvhighlights"
    (directory / "test").mkdir(parents=True)
    path = write_rows(directory / "test/t_0.0_150.0.ndjson", *({"description": text} for text in CAPTIONS))
    write_rows(directory / "test.ndjson", LABEL | {"vid": "t_0.0_150.0"})
    write_rows(directory / "val.ndjson", *(LABEL | {"vid": name} for name in "abc"))
    with zipfile.ZipFile(directory / "val.zip", "w") as archive:
        for name in "abc":
            archive.write(path, f"val/{name}.jsonl")
    return directory


def test_splits_are_disjoint(directory):
    splits = [read_captioned_queries(directory, split) for split in ("train", "val", "test")]
    assert list(map(len, splits)) == [2, 1, 1]
    assert len({query.video_id for queries in splits for query in queries}) == 4


def test_missing_labels_are_reported(directory):
    (directory / "val.ndjson").unlink()
    with pytest.raises(avdemo.InputError, match="is not QVHighlights by captions"):
        read_captioned_queries(directory, "val")


@pytest.mark.parametrize("seed", range(6))
def test_augmented_target_stays_on_the_matching_captions(directory, runtime, seed):
    (query,) = read_captioned_queries(directory, "test")
    (embeddings,) = iter_word_embeddings([query], runtime.encoders)
    builder = ExampleBuilder(runtime.encoders.image, runtime.load_model(EventEncoder), GroundingConfig())
    example = builder.build_rated_example(query, embeddings, np.random.default_rng(seed))
    is_similar = example.features.standardized_similarity > 0
    expected = [example.features.step_starts[is_similar][0], example.features.step_ends[is_similar][-1]]
    assert example.target_spans.tolist() == [pytest.approx(expected, abs=0.04)]
    assert example.ratings[is_similar].mean() > 0.8


@pytest.mark.parametrize("method", ["eatr", "moment-detr", "events"])
def test_evaluation_scores_spans_and_highlights(directory, runtime, method):
    report = evaluate_grounding(directory.parent, runtime=runtime)
    for metric in Metric.r1_at_0_7, Metric.hit_at_1:
        result = report.get_result("qvhighlights", metric, method)
        assert (result.value, result.baseline.value) == (1, 0)


@pytest.mark.slow
def test_training_uses_the_rated_videos_and_never_the_test_files(directory, runtime, tmp_path, monkeypatch):
    monkeypatch.setattr("avdemo.tasks.grounding.train.BATCH_SIZE", 4)
    (directory / "test.ndjson").write_text("not JSON")
    make_moment_dataset(tmp_path)
    sources = [tmp_path / "queries.jsonl", tmp_path / "videos"]
    digests = {
        runtime.load_model(
            Eatr, train_grounding_model("eatr", data, tmp_path / name, 2, runtime=runtime)
        ).digest
        for name, data in {"without": sources, "with": [*sources, directory]}.items()
    }
    assert len(digests) == 2
