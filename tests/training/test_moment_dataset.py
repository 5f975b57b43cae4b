import numpy as np
import pytest

from avdemo.errors import InputError
from avdemo.training.moment_dataset import MomentDataset, join_excerpts
from tests.moment_fixtures import QUERY_ROW, make_moment_dataset, write_rows

INVALID_WINDOWS = [None, [], [3, 8], [[5, 2]], [[9, 12]], [[-1, 2]], [["a", 2]]]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return make_moment_dataset(tmp_path_factory.mktemp("data"))


def read_query(directory, **changes):
    (query,) = MomentDataset.from_sources([write_rows(directory / "a.jsonl", QUERY_ROW | changes)]).queries
    return query


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"query": " "}, 'has no "query"'),
        ({"duration": None}, 'has no "duration"'),
        *(({"relevant_windows": windows}, 'needs "relevant_windows"') for windows in INVALID_WINDOWS),
    ],
)
def test_invalid_row_is_reported_with_its_line(tmp_path, changes, message):
    with pytest.raises(InputError, match=f"Line 2 .*{message}"):
        MomentDataset.from_sources([write_rows(tmp_path / "a.jsonl", QUERY_ROW, QUERY_ROW | changes)])


def test_query_whitespace_is_normalized(tmp_path):
    assert read_query(tmp_path, query=" a\u00a0dog\n runs").text == "a dog runs"


def test_long_query_is_truncated_to_the_search_limit(tmp_path):
    assert 190 < len(read_query(tmp_path, query="a dog " * 99).text) <= 200


def test_query_with_a_missing_video_is_kept(tmp_path):
    assert read_query(tmp_path, vid="missing").video_path is None


def test_video_with_any_test_query_is_never_used(data_directory, tmp_path, runtime):
    train_row_path = write_rows(tmp_path / "a.jsonl", QUERY_ROW | {"vid": "v6_0.0_8.0"})
    dataset = MomentDataset.from_sources([data_directory, train_row_path])
    train_videos, validation_videos = dataset.extract_keyframes(runtime.features)
    assert {path.name[:2] for path in train_videos | validation_videos} == {f"v{index}" for index in range(6)}
    assert {"v4", "v5"} <= {path.name[:2] for path in validation_videos}


def test_joined_sequence_has_a_keyframe_edge_at_every_join(data_directory, runtime):
    videos, _ = MomentDataset.from_sources([data_directory]).extract_keyframes(runtime.features)
    keyframes, excerpt_edges = join_excerpts(list(videos.values()), np.random.default_rng(0))
    assert len(excerpt_edges) == len(videos) + 1
    assert set(excerpt_edges) <= set(keyframes.edges)
    assert len(keyframes.embeddings) == len(keyframes.edges) - 1
