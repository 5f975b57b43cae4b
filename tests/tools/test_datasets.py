"""Dataset assembly, against small git repositories and Debian packages that the tests create."""

import json
import shutil
import subprocess

import cv2
import numpy as np
import pytest

from avdemo import load
from avdemo.media import write_picture, write_sound, write_video
from tools.datasets import archives, assembly
from tools.datasets.__main__ import main
from tools.datasets.conversion import convert_file
from tools.datasets.errors import SourceError
from tools.datasets.specification import SOURCES_DIRECTORY, Conversion, read_datasets

SAMPLE_RATE = 16000
SPECIFICATION = r"""
directory = "sounds/calls"

[[sources]]
origin = { repository = "owner/calls", commit = "COMMIT" }
licence = "CC0"
credit = "Test authors"
pattern = 'audio/(?P<name>(?P<fold>\d)-\w+)\.wav'
tables = [{ path = "labels.csv", key_column = "id", key = "{name}", numeric_columns = ["valence"] }]
lookups.label = { key = "{code}", values = { d = "dog", c = "cat" } }
lookups.mood = { key = "{valence}", bounds = [3.5, 5], labels = ["negative", "neutral", "positive"] }
file = "{name}.opus"
fields = { label = "{label}", mood = "{mood}", valence = "{valence}" }
conversion = { method = "audio", start = 1, duration = 0.5 }
split = { key = "{fold}", train = ["1"], test = ["2"] }
"""


def run_git(directory, *arguments):
    options = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", "-C", directory, *options, *arguments], text=True).strip()


def commit_files(directory):
    run_git(directory, "add", ".")
    run_git(directory, "commit", "--quiet", "-m", "Update")
    return run_git(directory, "rev-parse", "HEAD")


def write_tones(path):
    """Write 1 s at 300 Hz, followed by 1 s at 900 Hz."""
    times = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
    write_sound(path, 0.5 * np.sin(2 * np.pi * np.where(times < 1, 300, 900) * times), SAMPLE_RATE)


def measure_frequency(path):
    samples = load(path).sound(SAMPLE_RATE)
    return np.abs(np.fft.rfft(samples)).argmax() * SAMPLE_RATE / len(samples)


class Workspace:
    """A mirror with one repository, a specification that pins it, and an output directory."""

    def __init__(self, root):
        self.root = root
        self.mirror_directory = root / "mirror"
        self.repository = self.mirror_directory / "owner" / "calls"
        self.dataset_directory = root / "output" / "sounds" / "calls"
        (self.repository / "audio").mkdir(parents=True)
        for name in "1-a", "2-b", "3-c":
            write_tones(self.repository / "audio" / f"{name}.wav")
        (self.repository / "labels.csv").write_text("id,code,valence\n1-a,d,3.5\n2-b,c,5.5\n")
        run_git(self.repository, "init", "--quiet")
        self.commit = commit_files(self.repository)
        self.write_specification(SPECIFICATION)

    def write_specification(self, text, name="calls"):
        (self.root / f"{name}.toml").write_text(text.replace("COMMIT", self.commit))

    def run_command(self, *options, use_mirror=True):
        mirror_options = ["--mirror", str(self.mirror_directory)] if use_mirror else []
        return main([str(self.root / "output"), *mirror_options, *options], self.root)

    def read_column(self, key):
        lines = (self.dataset_directory / "manifest.jsonl").read_text().splitlines()
        return [json.loads(line)[key] for line in lines]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    workspace = Workspace(tmp_path)
    monkeypatch.setattr(archives, "GIT_URL", workspace.mirror_directory.as_uri() + "/{repository}")
    return workspace


def test_rows_have_labels_from_metadata_and_splits_from_file_names(workspace):
    assert workspace.run_command() == 0
    assert workspace.read_column("file") == ["1-a.opus", "2-b.opus"]
    assert workspace.read_column("label") == ["dog", "cat"]
    assert workspace.read_column("split") == ["train", "test"]
    assert workspace.read_column("valence") == [3.5, 5.5]
    assert workspace.read_column("mood") == ["neutral", "positive"]
    assert workspace.read_column("credit") == ["Test authors"] * 2


def test_audio_is_cut_to_the_specified_span(workspace):
    workspace.run_command()
    path = workspace.dataset_directory / "1-a.opus"
    assert load(path).duration == pytest.approx(0.5, abs=0.03)
    assert measure_frequency(path) == pytest.approx(900, abs=5)


def test_audio_is_normalized_to_the_specified_peak(tmp_path):
    write_tones(tmp_path / "source.wav")
    convert_file(tmp_path / "source.wav", tmp_path / "output.opus", Conversion(method="audio", peak=0.1))
    assert np.abs(load(tmp_path / "output.opus").sound(SAMPLE_RATE)).max() == pytest.approx(0.1, abs=0.02)


def test_queries_of_excluded_videos_are_removed(tmp_path):
    (tmp_path / "source.jsonl").write_text('{"vid": "a"}\n{"vid": "b"}\n')
    conversion = Conversion(method="filter_queries", excluded_videos={"a"})
    convert_file(tmp_path / "source.jsonl", tmp_path / "output.jsonl", conversion)
    assert (tmp_path / "output.jsonl").read_text() == '{"vid": "b"}\n'


def test_later_commits_are_ignored(workspace):
    (workspace.repository / "labels.csv").write_text("id,code,valence\n1-a,c,1\n2-b,d,1\n")
    commit_files(workspace.repository)
    workspace.run_command()
    assert workspace.read_column("label") == ["dog", "cat"]


def test_download_omits_unused_files_and_is_reused_offline(workspace):
    (workspace.repository / "unused.txt").write_text("unused")
    workspace.commit = commit_files(workspace.repository)
    workspace.write_specification(SPECIFICATION)
    unused_object_id = run_git(workspace.repository, "rev-parse", "HEAD:unused.txt")
    run_git(workspace.repository, "config", "uploadpack.allowFilter", "true")
    assert workspace.run_command(use_mirror=False) == 0
    cache_directory = workspace.root / "output" / assembly.CACHE_NAME / "owner" / "calls"
    listing = run_git(cache_directory, "--git-dir=.", "rev-list", "--objects", "--all", "--missing=print")
    assert f"?{unused_object_id}" in listing

    shutil.rmtree(workspace.repository)
    shutil.rmtree(workspace.dataset_directory)
    assert workspace.run_command(use_mirror=False) == 0
    assert workspace.read_column("file") == ["1-a.opus", "2-b.opus"]


def test_interrupted_run_has_written_the_splits_and_resumes(workspace, monkeypatch):
    converted_paths = []

    def interrupt_second_call(source_path, output_path, conversion):
        convert_file(source_path, output_path, conversion)
        converted_paths.append(output_path)
        if len(converted_paths) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(assembly, "convert_file", interrupt_second_call)
    with pytest.raises(KeyboardInterrupt):
        workspace.run_command()
    assert workspace.read_column("split") == ["train", "test"]
    assert not (workspace.dataset_directory / "2-b.opus").exists()
    assert workspace.run_command() == 0
    assert len(converted_paths) == 3


def test_existing_files_keep_their_rows_when_the_source_is_unavailable(workspace, capsys):
    workspace.run_command()
    shutil.rmtree(workspace.repository)
    assert workspace.run_command() == 1
    assert "no clone of owner/calls" in capsys.readouterr().err
    assert workspace.read_column("split") == ["train", "test"]


def test_damaged_file_is_reported_and_the_others_are_written(workspace, capsys):
    (workspace.repository / "audio" / "1-a.wav").write_text("not audio")
    workspace.commit = commit_files(workspace.repository)
    workspace.write_specification(SPECIFICATION)
    assert workspace.run_command() == 1
    assert "Cannot convert audio/1-a.wav" in capsys.readouterr().err
    assert workspace.read_column("file") == ["2-b.opus"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("COMMIT", "0" * 40, "ls-tree"),
        ("audio/(", "video/(", "No path matches"),
        ("labels.csv", "absent.csv", "no metadata file 'absent.csv'"),
        ('["2"]', '["3"]', "no record whose id is '3-c'"),
        (', c = "cat"', "", "no value for 'c'"),
        ("{mood}", "{absent}", "undefined variable 'absent'"),
    ],
)
def test_mismatch_with_the_source_is_reported(workspace, capsys, old, new, expected):
    workspace.write_specification(SPECIFICATION.replace(old, new))
    assert workspace.run_command() == 1
    assert expected in capsys.readouterr().err


def test_key_in_two_splits_is_rejected(workspace):
    workspace.write_specification(SPECIFICATION.replace('["2"]', '["1"]'))
    with pytest.raises(SourceError, match="more than one split"):
        workspace.run_command()


def test_only_selects_datasets(workspace):
    workspace.write_specification(SPECIFICATION.replace("sounds/calls", "other"), "other")
    assert workspace.run_command("--only", "other") == 0
    assert (workspace.root / "output" / "other" / "1-a.opus").exists()
    assert not workspace.dataset_directory.exists()


def test_listed_queries_share_one_file_and_keep_their_order(workspace):
    (workspace.repository / "queries.jsonl").write_text(
        '{"id": 7, "text": "low"}\n{"id": 8, "text": "high"}\n'
    )
    workspace.commit = commit_files(workspace.repository)
    workspace.write_specification("""
        directory = "sounds/calls"
        [[sources]]
        origin = { repository = "owner/calls", commit = "COMMIT" }
        licence = "CC0"
        credit = "Test authors"
        path = "audio/{name}.wav"
        tables = [{ path = "queries.jsonl", key_column = "id", key = "{number}" }]
        file = "{name}.wav"
        fields = { qid = "{name}_{number}", query = "{text}", relevant_windows = [[0, "{end}"]] }
        columns = ["name", "number", "end"]
        items = [["1-a", 8, 2.0], ["1-a", 7, 1.0]]
    """)
    assert workspace.run_command() == 0
    assert workspace.read_column("query") == ["high", "low"]
    assert workspace.read_column("relevant_windows") == [[[0, 2.0]], [[0, 1.0]]]


@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="needs dpkg-deb")
def test_debian_package_is_read_from_the_mirror(workspace):
    package_directory = workspace.root / "package"
    (package_directory / "DEBIAN").mkdir(parents=True)
    control = "Package: calls\nVersion: 1.0\nArchitecture: all\nMaintainer: Test\nDescription: Test\n"
    (package_directory / "DEBIAN" / "control").write_text(control)
    write_tones(package_directory / "dog.wav")
    subprocess.run(["dpkg-deb", "--build", package_directory, workspace.mirror_directory], check=True)
    workspace.write_specification(r"""
        directory = "sounds/calls"
        [[sources]]
        origin = { package = "calls", version = "1.0" }
        licence = "CC0"
        credit = "Test authors"
        pattern = '/(?P<label>\w+)\.wav'
        file = "{label}.m4a"
        conversion = { method = "audio", duration = 1, sample_rate = 16000 }
    """)
    assert workspace.run_command() == 0
    assert workspace.read_column("source_repo") == ["debian:calls"]
    assert measure_frequency(workspace.dataset_directory / "dog.m4a") == pytest.approx(300, abs=5)


def test_video_is_scaled_and_cut(tmp_path):
    write_picture(tmp_path / "frame.png", np.zeros((64, 96, 3), np.uint8))
    write_tones(tmp_path / "audio.wav")
    write_video(tmp_path / "source.mp4", load(tmp_path / "frame.png", tmp_path / "audio.wav"))
    conversion = Conversion(method="video", start=1, duration=0.5, short_side=32, max_frame_rate=10)
    convert_file(tmp_path / "source.mp4", tmp_path / "output.mp4", conversion)
    clip = load(tmp_path / "output.mp4")
    assert (clip.width, clip.height, clip.fps) == (48, 32, 10)
    assert clip.duration == pytest.approx(0.5, abs=0.03)
    assert measure_frequency(clip.path) == pytest.approx(900, abs=5)


def test_tone_mapping_does_not_depend_on_exposure(tmp_path):
    images = []
    for exposure in 1, 64:
        cv2.imwrite(str(tmp_path / "source.hdr"), np.tile(np.float32([1, 2, 8]) * exposure, (8, 16, 1)))
        convert_file(tmp_path / "source.hdr", tmp_path / f"{exposure}.png", Conversion(method="tone_map"))
        images.append(next(load(tmp_path / f"{exposure}.png").frames()).pixels)
    assert np.array_equal(*images)
    assert images[0][0, 0].argmax() == 0  # OpenCV's last channel is red


def test_shipped_datasets_have_distinct_directories():
    directories = [dataset.directory for dataset in read_datasets(SOURCES_DIRECTORY).values()]
    assert "clips" in directories
    assert len(set(directories)) == len(directories)
