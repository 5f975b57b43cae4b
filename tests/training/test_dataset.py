from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo import InputError
from avdemo.training.dataset import (
    DatasetItem,
    ExampleStore,
    FileNameHashSplit,
    LabelGroupHashSplit,
    RoundRobinSplit,
    SortedGroupSplit,
    read_example,
    scan_dataset,
    split_by_group,
)

POLICIES = [SortedGroupSplit(7), FileNameHashSplit(5), LabelGroupHashSplit(3, 2), RoundRobinSplit(6)]


def make_item(name, split=None):
    return DatasetItem(Path(f"{name}.mp4"), Path(), str(name), split)


@pytest.mark.parametrize(
    "content",
    [
        b'{"file": "sub/a.mp4", "split": "test"}\n',
        b'\xef\xbb\xbf\r\n{"file": "sub\\\\a.mp4", "split": " Test "}\r\n\r\n',
        b'{"video": "./sub/a.mp4", "split": "test"}\n{"file": "sub/a.mp4", "split": "val"}',
    ],
)
def test_scan_reads_the_test_split_from_any_manifest_form(tmp_path, content):
    (tmp_path / "sub").mkdir()
    for name in "a.mp4", "b.mp4":
        (tmp_path / "sub" / name).touch()
    (tmp_path / "manifest.jsonl").write_bytes(content)
    assert {item.path.name: item.split for item in scan_dataset([tmp_path])} == {
        "a.mp4": "test",
        "b.mp4": None,
    }


@given(st.sampled_from(POLICIES), st.lists(st.integers(0, 20)))
def test_split_partitions_all_but_the_test_items(policy, group_ids):
    items = [make_item(group_id) for group_id in sorted(set(group_ids))]
    train, validation = split_by_group([make_item("test-item", "test"), *items], policy)
    assert sorted(train + validation, key=items.index) == items


@pytest.mark.parametrize("policy", [SortedGroupSplit(7), LabelGroupHashSplit(3, 2), RoundRobinSplit(6)])
def test_items_of_one_group_are_in_one_split(policy):
    train, validation = split_by_group([make_item(index % 12) for index in range(36)], policy)
    assert validation
    assert {item.group for item in train}.isdisjoint(item.group for item in validation)


@given(st.sampled_from(POLICIES[:2]), st.sets(st.integers(0, 99), min_size=4, max_size=4), st.integers(0, 2))
def test_four_videos_always_give_two_per_split(policy, names, marked_count):
    items = [make_item(name, "val" if index < marked_count else None) for index, name in enumerate(names)]
    assert [len(split_items) for split_items in split_by_group(items, policy)] == [2, 2]


def test_store_builds_once_and_rebuilds_a_truncated_example(tmp_path):
    build_count = 0

    def build_examples():
        nonlocal build_count
        build_count += 1
        yield {"values": np.arange(3)}

    store = ExampleStore(tmp_path)
    (path,) = store.get_or_build(["a"], build_examples)
    store.get_or_build(["a"], build_examples)
    assert build_count == 1
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"a\.npz is damaged"):
        read_example(path)
    store.get_or_build(["a"], build_examples)
    assert read_example(path)["values"].tolist() == [0, 1, 2]
