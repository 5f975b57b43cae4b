import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import avdemo
from avdemo import cli
from avdemo.features.shot_detection import Transition
from avdemo.features.transcript import Word
from avdemo.models.shot_model import ShotDetector
from avdemo.tasks.events.editing import KnownTransition, list_single_shot_videos
from avdemo.tasks.events.evaluate import SHOT_CONDITIONS, evaluate_events, match_transitions
from avdemo.tasks.events.titles import MAX_PHRASE_CHARACTERS, select_spoken_titles
from avdemo.training.report import Metric
from tests.fakes import CONCEPTS, create_fake_runtime, draw_concepts
from tests.media_factories import make_video
from tests.moment_fixtures import iter_shot_frames, make_shot_video, write_rows


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("shots") / "a.mp4"
    shots = [("horse", 5), ("sheep", 1), ("horse", 5), ("speech", 8), ("dog", 5)]
    return avdemo.load(make_shot_video(path, *shots, has_audio=True))


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clips")
    rows = []
    for name, split in zip(CONCEPTS, ["train", "val", "test"] * 2, strict=True):
        make_video(directory / f"{name}.mp4", [draw_concepts(name, None)] * 5, 5)
        rows.append({"file": f"{name}.mp4", "split": split})
    write_rows(directory / "manifest.jsonl", *rows, {"file": "film.mp4", "edited": True})
    return directory


def build_words(text, start):
    return [Word(start + index / 4, start + (index + 1) / 4, word) for index, word in enumerate(text.split())]


def test_cutaway_is_a_shot_but_no_chapter(clip, runtime):
    result = avdemo.split_events(clip, runtime=runtime)
    assert [shot.start for shot in result.shots] == pytest.approx([0, 5, 6, 11, 19])
    assert result.boundaries == pytest.approx([11, 19])
    assert result.describe() == "3 events in 5 shots."


def test_shots_keep_the_source_clock(clip, runtime):
    shots = avdemo.split_events(avdemo.load(clip.path, start=8.25, end=22), runtime=runtime).shots
    assert [(shot.start, shot.end, shot.transition) for shot in shots] == [
        (8.25, 11, None),
        (11, 19, "cut"),
        (19, 22, "cut"),
    ]


def test_cut_at_the_edge_of_a_chunk_is_found(tmp_path, runtime):
    clip = avdemo.load(make_shot_video(tmp_path / "a.mp4", ("dog", 20), ("sheep", 3), fps=5))
    assert [shot.start for shot in avdemo.split_events(clip, runtime=runtime).shots] == [0, 20]


def test_fade_through_black_is_one_boundary(tmp_path, runtime):
    frames = np.stack(list(iter_shot_frames(("dog", 8), ("sheep", 8))))
    gains = (np.abs(np.arange(len(frames)) / 10 - 8) - 2).clip(0, 1)
    path = make_video(tmp_path / "a.mp4", (frames * gains[:, None, None, None]).astype(np.uint8), 10)
    result = avdemo.split_events(avdemo.load(path), runtime=runtime)
    assert [shot.transition for shot in result.shots] == [None, "fade"]
    assert result.boundaries == pytest.approx([8], abs=0.2)


def test_titles_name_what_is_seen(clip, runtime):
    events = avdemo.split_events(clip, runtime=runtime).events
    assert "horse" in events[0].title
    assert events[2].title in ("A dog", "A puppy", "A barking dog")


def test_chapter_that_no_prompt_fits_has_no_title(tmp_path, runtime):
    result = avdemo.split_events(avdemo.load(make_shot_video(tmp_path / "a.mp4", (None, 3))), runtime=runtime)
    result.save(tmp_path / "output")
    assert result.events[0].title == ""
    assert (tmp_path / "output/events.vtt").read_text().endswith("\nChapter 1\n\n")


def test_spoken_titles_replace_those_of_chapters_with_speech(clip, runtime):
    events = avdemo.split_events(clip, titles="speech", runtime=runtime).events
    assert "university" in events[1].title
    assert events[2].title in ("A dog", "A puppy", "A barking dog")


def test_silent_video_keeps_its_visual_titles(tmp_path, runtime):
    clip = avdemo.load(make_shot_video(tmp_path / "a.mp4", ("horse", 3)))
    assert "horse" in avdemo.split_events(clip, titles="speech", runtime=runtime).events[0].title


def test_unknown_title_source_is_rejected(clip, runtime):
    with pytest.raises(avdemo.InputError, match="titles must be one of picture, speech, got 'sound'"):
        avdemo.split_events(clip, titles="sound", runtime=runtime)


def test_spoken_title_is_the_central_phrase(runtime):
    words = [
        *build_words("Good morning everybody out there. Pendulum energy falls. Now,", 0),
        *build_words("pendulum energy stays constant. Heat stays constant.", 4),
        *build_words("Okay.", 11),
        *build_words("word " * 30, 21),
    ]
    titles = select_spoken_titles(words, [0, 10, 20, 30], runtime.encoders.encode_sentences)
    assert titles[:2] == ["Pendulum energy stays constant", ""]
    assert titles[2].endswith("word…")
    assert len(titles[2]) <= MAX_PHRASE_CHARACTERS


def test_files_have_the_shots_and_escaped_titles(clip, runtime, tmp_path):
    result = avdemo.split_events(clip, runtime=runtime)
    replace(result, events=[replace(result.events[0], title="<b> & -->")]).save(tmp_path)
    rows = list(csv.reader((tmp_path / "shots.csv").read_text("utf-8-sig").splitlines()))
    assert rows[:3] == [["start", "end", "transition"], ["0.0", "5.0", ""], ["5.0", "6.0", "cut"]]
    assert "Shot 5" in (tmp_path / "shots.edl").read_text()
    assert "Chapter 1: &lt;b&gt; &amp; --&gt;" in (tmp_path / "events.vtt").read_text()
    summary = json.loads((tmp_path / "result.json").read_text())
    assert summary["events"][0]["title"] == "<b> & -->"
    assert summary["shots"][1] == {"start": 5, "end": 6, "transition": "cut", "transition_span": [5, 5]}


def test_command_lists_titles_and_transitions(clip, runtime, tmp_path, capsys):
    assert cli.main(["events", str(clip.path), "-o", str(tmp_path)], runtime=runtime) == 0
    output = capsys.readouterr().out
    assert "horse" in output
    assert "0:06.0  cut" in output


def test_weights_directory_of_an_earlier_release_works(clip, runtime, tmp_path):
    ignore = shutil.ignore_patterns("shot-detector.*", "title-prompts.*")
    directory = shutil.copytree(runtime.settings.weights_directory, tmp_path / "weights", ignore=ignore)
    result = avdemo.split_events(clip, runtime=create_fake_runtime(tmp_path / "cache", directory))
    assert len(result.shots) == 5


def test_each_time_matches_one_transition_only():
    expected = [KnownTransition(time, time, Transition.cut) for time in (1, 1.1, 3)]
    expected.append(KnownTransition(5, 6, Transition.dissolve))
    assert match_transitions([1.05, 3.2, 5.1, 5.9], expected) == {0: 0, 3: 2}


def test_split_without_videos_is_rejected(tmp_path):
    with pytest.raises(avdemo.InputError, match='0 unedited videos with "split": "val"'):
        list_single_shot_videos([tmp_path], "val")


@pytest.mark.slow
def test_training_lowers_the_loss_and_its_weights_are_used(data_directory, clip, tmp_path, runtime):
    arguments = ["train", "shot-detector", str(data_directory), "-o", str(tmp_path), "--steps", "2"]
    assert cli.main(arguments, runtime=runtime) == 0
    stage = json.loads((tmp_path / "shot-detector-metrics.json").read_text())["stages"]["main"]
    assert stage["selected_loss"] < stage["initial_loss"]
    result = avdemo.split_events(clip, weights=tmp_path, runtime=runtime)
    assert result.made_with["shot_detector"] == runtime.load_model(ShotDetector, tmp_path).digest


@pytest.mark.slow
def test_evaluation_beats_its_baseline(data_directory, runtime, monkeypatch):
    conditions = {name: SHOT_CONDITIONS[name] for name in ("low frame rate", "variable frame rate")}
    settings = {
        "SHOT_CONDITIONS": conditions,
        "SEQUENCE_COUNT": 1,
        "SEQUENCE_SECONDS": 20,
        "SCENE_SEQUENCE_COUNT": 1,
    }
    for name, value in (settings | {"SHOT_FRAME_SIZE": (64, 48), "SCENE_FRAME_SIZE": (64, 48)}).items():
        monkeypatch.setattr(f"avdemo.tasks.events.evaluate.{name}", value)
    report = evaluate_events(data_directory, runtime=runtime)
    result = report.get_result("shots", Metric.f1, "shot-detector", "all")
    assert result.value > 0.7 > result.baseline.value
    assert report.get_result("chapters", Metric.boundary_f1, "chapters", "color").sample_size == 1
