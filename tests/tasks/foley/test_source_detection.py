import pytest
from PIL import Image, ImageDraw

import avdemo
from avdemo.media import write_picture
from avdemo.ontology.classes import SOUND_CLASSES
from avdemo.tasks.foley.detector_model import UNCOMMON_CLASSES, SourceDetector, list_added_prompts
from tests.fakes import draw_concepts
from tests.scenes import EXAMPLES
from tests.ui.concept_media import make_still_dog_video


def get_foreground_cues(track):
    return {cue.label: cue for cue in track.cues if cue.label != "room tone"}


def test_shipped_detector_has_every_prompt_and_names_known_classes():
    assert avdemo.Runtime().load_model(SourceDetector).config.visual_prompts == list_added_prompts()
    assert SOUND_CLASSES.keys() >= UNCOMMON_CLASSES


def test_two_sources_are_played_at_once_on_their_own_sides(runtime, tmp_path):
    write_picture(tmp_path / "two.png", draw_concepts("dog", None, "sheep"))
    cues = get_foreground_cues(avdemo.generate_sound(avdemo.load(tmp_path / "two.png"), runtime=runtime))
    assert cues.keys() == {"dog", "sheep"}
    assert cues["dog"].pan < -0.3
    assert cues["sheep"].pan > 0.3


@pytest.mark.slow
def test_real_models_play_the_dog_and_the_sheep(real_runtime):
    track = avdemo.generate_sound(avdemo.load(EXAMPLES / "dog-and-sheep.mp4", end=4), runtime=real_runtime)
    cues = get_foreground_cues(track)
    assert cues["dog"].pan < 0 < cues["sheep"].pan


def test_still_animal_is_only_suggested_while_something_else_moves(runtime, tmp_path):
    clip = avdemo.load(make_still_dog_video(tmp_path / "still.mp4"))
    track = avdemo.generate_sound(clip, runtime=runtime)
    assert get_foreground_cues(track) == {}
    assert [cue.label for cue in track.suggestions] == ["dog"]
    assert "Suggested, but not played: dog" in track.describe()
    accepted_track = avdemo.generate_sound(clip, cues=track.cues + track.suggestions, runtime=runtime)
    assert accepted_track.samples.std() > 5 * track.samples.std()
    assert avdemo.generate_sound(clip, prompt="no dog", runtime=runtime).suggestions == []


@pytest.mark.slow
def test_real_models_leave_text_and_a_chart_silent(real_runtime):
    text, chart = (Image.new("RGB", (640, 360), "white") for _ in range(2))
    ImageDraw.Draw(text).text((40, 40), "Quarterly results\nRevenue grew\nCosts fell", "black", font_size=48)
    for index in range(6):
        ImageDraw.Draw(chart).rectangle(
            (60 + 90 * index, 260 - 35 * index, 120 + 90 * index, 320), "steelblue"
        )
    track = avdemo.generate_sound([avdemo.load(text), avdemo.load(chart)], runtime=real_runtime)
    assert track.sources == []
    assert not track.samples.any()
