import json
import shutil
from pathlib import Path

import pytest

from avdemo import InputError
from avdemo.training.dataset import (
    scan_dataset,
)
from avdemo.training.video_dataset import load_video_dataset


@pytest.mark.parametrize(
    ("source_names", "example_paths", "split", "cause"),
    [
        ("0123", [], None, r"(?s)found 0 among 4.*v0\.mp4 \(4\.0 s\) is too short.* needs 9 s"),
        ("0122", [Path()], None, r"(?s)found 3 among 4.*v3\.mp4 is a duplicate of v2\.mp4"),
        ("0123", [Path()], "val", '4 of the 4 usable videos have the split "val"'),
        ("0123", [Path()], "test", r'v0\.mp4 has the split "test"'),
    ],
)
def test_too_few_usable_videos_error_names_the_cause(
    videos, tmp_path, source_names, example_paths, split, cause
):
    for index, name in enumerate(source_names):
        shutil.copy(videos / f"{name}.mp4", tmp_path / f"v{index}.mp4")
    rows = [json.dumps({"file": f"v{index}.mp4", "split": split}) for index in range(4)]
    (tmp_path / "manifest.jsonl").write_text("\n".join(rows))
    with pytest.raises(InputError, match=cause):
        load_video_dataset(scan_dataset([tmp_path]), lambda clip: example_paths, requirement="9 s")
