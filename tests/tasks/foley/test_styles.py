from dataclasses import replace

import numpy as np
import pytest

from avdemo.models.base import SAMPLE_RATE
from avdemo.ontology.classes import get_role
from avdemo.progress import ignore_progress
from avdemo.runtime import Runtime
from avdemo.tasks.foley.attributes import Attributes, measure_attributes
from avdemo.tasks.foley.description_model import DescriptionModel, StyleEncoder
from avdemo.tasks.foley.descriptions import MODIFIER_GROUPS, describe_recording
from avdemo.tasks.foley.engine import AudioRequest
from avdemo.tasks.foley.evaluate_prompts import load_prompt_pairs
from avdemo.tasks.foley.sample_engine import LibraryEngine
from avdemo.tasks.foley.sample_library import open_library
from tests.fakes import create_fake_runtime
from tests.media_factories import synthesize_tone

NO_FRAMES = np.zeros((0, 0), np.float32)


def render_library_cue(runtime, sound_class, seed=0, **fields):
    request = AudioRequest(
        sound_class=sound_class, role=get_role(sound_class), duration=2, seed=seed, target_lufs=-20, **fields
    )
    return LibraryEngine(open_library(None, runtime), runtime).render_cue(request, ignore_progress)


def test_a_tone_has_its_frequency_as_its_pitch_and_its_gain_in_its_level():
    samples = synthesize_tone(1, 1000, SAMPLE_RATE)
    assert 2 ** measure_attributes(samples).pitch == pytest.approx(1000, rel=0.01)
    assert measure_attributes(samples).level - measure_attributes(samples / 10).level == pytest.approx(
        20, 0.01
    )


def test_twice_as_many_clicks_raise_the_tempo_by_an_octave():
    slow_clicks, fast_clicks = (np.arange(4 * SAMPLE_RATE) % period == 800 for period in (8000, 4000))
    assert measure_attributes(fast_clicks).tempo - measure_attributes(slow_clicks).tempo == pytest.approx(
        1, 0.05
    )


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("Debian flare-game 1.14: sounds/Footstep_WoodWalking2.ogg", "footsteps, footstep wood walking"),
        ("ZOOM0012 stereo.wav", "footsteps"),
        ("footsteps-3.opus", "footsteps"),
    ],
)
def test_a_description_has_the_informative_words_of_a_title(title, expected):
    assert describe_recording("footsteps", title) == expected


def test_a_description_names_only_the_most_unusual_attribute():
    adjective, noun = describe_recording("dog", "", Attributes(pitch=1.2, tempo=-2)).split()
    assert noun == "dog"
    assert [group.effect for group in MODIFIER_GROUPS if adjective in group.words] == [Attributes(tempo=-1)]
    assert describe_recording("dog", "", Attributes(pitch=0.9)) == "dog"


@pytest.mark.parametrize("split", ["val", "test"])
def test_the_wording_of_the_prompt_pairs_is_held_out_from_the_modifiers(split):
    modifiers = {word for group in MODIFIER_GROUPS for word in group.words}
    pairs = load_prompt_pairs(split)
    assert len(pairs) == 20
    assert not modifiers & {
        word for pair in pairs for word in {*pair.higher_prompt.split()} ^ {*pair.lower_prompt.split()}
    }


@pytest.mark.parametrize("description", ["", "dog", "A dog.", "some dogs"])
def test_the_name_of_a_class_has_a_neutral_style_and_is_not_encoded(
    isolated_runtime, description, monkeypatch
):
    monkeypatch.setattr(isolated_runtime.encoders.image, "encode_texts", pytest.fail)
    style = StyleEncoder.from_runtime(isolated_runtime).encode_style("dog", description, NO_FRAMES)
    assert not style.residuals.any()
    assert (style.pitch_ratio, style.gain_db, style.tempo_ratio) == (1, 0, 1)


def test_a_description_is_not_written_to_the_cache(isolated_runtime):
    StyleEncoder.from_runtime(isolated_runtime).encode_style("dog", "my neighbour's dog", NO_FRAMES)
    assert not list(isolated_runtime.settings.cache_directory.rglob("*.npz"))


def test_a_weights_directory_without_the_model_still_works(fake_weights_directory, tmp_path):
    (tmp_path / "foley-looks.safetensors").symlink_to(fake_weights_directory / "foley-looks.safetensors")
    encoder = StyleEncoder.from_runtime(create_fake_runtime(tmp_path / "cache", tmp_path))
    assert not encoder.encode_style("dog", "a tiny dog", NO_FRAMES).attributes.any()
    real_runtime = Runtime()
    (tmp_path / "real").mkdir()
    prompts_path = real_runtime.settings.weights_directory / "foley-looks.safetensors"
    (tmp_path / "real" / prompts_path.name).symlink_to(prompts_path)
    encoder = StyleEncoder.from_runtime(
        Runtime(replace(real_runtime.settings, weights_directory=tmp_path / "real"))
    )
    assert encoder.model.digest == real_runtime.load_model(DescriptionModel).digest


def test_the_shipped_library_needs_no_text_encoder():
    runtime = Runtime()
    descriptions = {
        recording.describe_sound(name)
        for name, recordings in open_library(None, runtime).items()
        for recording in recordings
        if len(recordings) > 1
    }
    assert descriptions <= set(runtime.load_model(DescriptionModel).config.visual_prompts)


def test_share_alike_recordings_play_only_in_a_class_that_has_no_others(runtime):
    dogs = [excerpt.recording for seed in range(8) for excerpt in render_library_cue(runtime, "dog", seed)]
    assert any(recording.is_share_alike for recording in open_library(None, runtime)["dog"])
    assert not any(recording.is_share_alike for recording in dogs)
    assert render_library_cue(runtime, "goat")[0].recording.is_share_alike


def test_size_and_mood_change_the_playback(real_runtime):
    encoder = StyleEncoder.from_runtime(real_runtime)
    puppy = encoder.encode_style("dog", "a puppy whimpering", NO_FRAMES)
    large_dog = encoder.encode_style("dog", "a large angry dog growling", NO_FRAMES)
    assert puppy.pitch_ratio > 1 > large_dog.pitch_ratio
    assert puppy.gain_db < large_dog.gain_db - 3


def test_a_description_beyond_the_token_limit_is_shortened(real_runtime):
    style = StyleEncoder.from_runtime(real_runtime).encode_style(
        "dog", "a tiny dog " + "1 ? " * 45, NO_FRAMES
    )
    assert style.residuals.any()


def test_the_library_plays_the_described_material(real_runtime):
    for material in "wood", "sand":
        excerpts = render_library_cue(real_runtime, "footsteps", description=f"footsteps on {material}")
        assert material in excerpts[0].recording.source.lower()


def test_an_unlisted_thing_gets_a_near_class_or_none(real_runtime):
    engine = LibraryEngine(open_library(None, real_runtime), real_runtime)
    assert not engine.accepts_description("quarterly tax returns")
    assert engine.accepts_description("a hyena")
    assert render_library_cue(real_runtime, "", description="a hyena")[0].recording.path.stem.startswith(
        "wolf"
    )
