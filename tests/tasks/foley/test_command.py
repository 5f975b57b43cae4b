import json

import pytest

import avdemo
from avdemo.cli import main
from avdemo.media import write_picture
from tests.fakes import draw_concepts
from tests.scenes import EXAMPLES


@pytest.fixture
def photo_paths(tmp_path):
    paths = [tmp_path / "dog.png", tmp_path / "sheep.png"]
    for path in paths:
        write_picture(path, draw_concepts(path.stem))
    return paths


def run_foley(runtime, output_directory, *arguments):
    options = ["--length", "1", "--video", "none", "-o", output_directory]
    return main(["foley", *map(str, [*arguments, *options])], runtime=runtime)


def test_join_makes_one_track_for_all_photos(runtime, photo_paths, tmp_path):
    assert (
        run_foley(runtime, tmp_path / "output", *photo_paths, "--join", "--engine", "im2wav", "--seed", 4)
        == 0
    )
    summary = json.loads((tmp_path / "output/dog/result.json").read_text())
    assert summary["method"] == "im2wav"
    assert summary["seed"] == 4
    assert [clip["name"] for clip in summary["clips"]] == ["dog.png", "sheep.png"]
    assert avdemo.load(tmp_path / "output/dog/foley.wav").duration == 2


def test_command_continues_after_a_file_without_frames(runtime, photo_paths, tmp_path, capsys):
    assert run_foley(runtime, tmp_path / "output", EXAMPLES / "cow.ogg", photo_paths[0]) == 1
    output = capsys.readouterr()
    assert "has no picture" in output.err
    assert "dog.png: Voiced: dog" in output.out
