import csv
import json
import uuid

import numpy as np
import pytest

import avdemo
from avdemo.cli import main
from avdemo.media import write_picture
from tests.ambisonic_fixtures import (
    MEADOW,
    ROTATION_DEGREES,
    VISIBLE_AZIMUTHS,
    compute_angle_error,
    draw_concept_panorama,
    encode_ambisonics,
    encode_concept,
    load_panorama,
    synthesize_noise,
)
from tests.fakes import synthesize_concept
from tests.media_factories import make_audio, make_video
from tests.scenes import EXAMPLES, MEDIA_SAMPLE_RATE, load_animal_audio


@pytest.fixture(scope="module")
def load_scene(tmp_path_factory):
    """A function that returns a panoramic photo with the given sound field as a separate file."""
    directory = tmp_path_factory.mktemp("scenes")

    def load_photo_with_audio(sound_field, panorama=None):
        path = directory / f"{uuid.uuid4().hex}.png"
        write_picture(path, draw_concept_panorama() if panorama is None else panorama)
        return avdemo.load(path, make_audio(path.with_suffix(".wav"), sound_field))

    return load_photo_with_audio


@pytest.fixture(scope="module")
def rotated_result(load_scene, runtime):
    """2 s of the dog and then 2 s of the sheep, both 100° to the right of where they are visible."""
    sound_field = np.hstack([encode_concept("dog", 2, -100), encode_concept("sheep", 2, -100)])
    return avdemo.map_sphere(load_scene(sound_field), runtime=runtime)


@pytest.fixture(scope="module")
def meadow_result(real_runtime):
    return avdemo.map_sphere(avdemo.load(MEADOW, end=8), runtime=real_runtime)


@pytest.mark.slow
def test_example_sources_are_localized_and_named(meadow_result):
    assert len(meadow_result.sources) == 3
    for name, azimuth in VISIBLE_AZIMUTHS.items():
        (source,) = (source for source in meadow_result.sources if name in source.name)
        assert compute_angle_error(source.azimuth, azimuth + ROTATION_DEGREES) < 5
    assert meadow_result.sources[0].level == 0
    assert meadow_result.sources[-1].level < 0


@pytest.mark.slow
def test_example_rotation_is_estimated(meadow_result):
    assert compute_angle_error(meadow_result.rotation, ROTATION_DEGREES) < 10
    assert meadow_result.probability < 0.1
    assert "to the left of the picture" in meadow_result.describe()
    for comparison in meadow_result.comparisons:
        is_source = [viewpoint.name is not None for viewpoint in comparison.viewpoints]
        diagonal_means = comparison.matches.diagonal(axis1=1, axis2=2)[:, is_source].mean(1)
        corrected_mean = diagonal_means[meadow_result.turns == -ROTATION_DEGREES]
        assert corrected_mean > 0.6
        assert corrected_mean > diagonal_means[meadow_result.turns == 0] + 0.3


@pytest.mark.slow
def test_off_screen_source_gives_no_rotation(load_scene, real_runtime):
    clip = load_scene(encode_ambisonics(load_animal_audio("fiddle", 4), 100), load_panorama(1024, 512))
    assert avdemo.map_sphere(clip, runtime=real_runtime).rotation is None


def test_photo_with_separate_audio_gives_its_rotation(rotated_result):
    assert compute_angle_error(rotated_result.rotation, -100) < 10
    assert sorted(source.name for source in rotated_result.sources) == ["dog", "sheep or goat"]


def test_maps_follow_the_active_source(rotated_result):
    column_peaks = rotated_result.maps.max(1)
    assert column_peaks[rotated_result.times < 2].max(0).argmax() == 68
    assert column_peaks[rotated_result.times > 2.5].max(0).argmax() == 30


def test_beam_isolates_one_source(rotated_result):
    dog_samples, sheep_samples = np.split(rotated_result.beam(VISIBLE_AZIMUTHS["dog"] - 100), 2)
    np.testing.assert_allclose(dog_samples, synthesize_concept("dog", 2), atol=1e-3)
    assert sheep_samples.std() < 0.1 * synthesize_concept("sheep", 2).std()


def test_save_undoes_the_given_rotation(rotated_result, tmp_path):
    rotated_result.save(tmp_path, rotation=-100)
    rows = csv.DictReader((tmp_path / "sources.csv").read_text("utf-8-sig").splitlines())
    corrected_azimuths = sorted(float(row["corrected_azimuth"]) for row in rows)
    assert corrected_azimuths == pytest.approx([VISIBLE_AZIMUTHS["dog"], VISIBLE_AZIMUTHS["sheep"]], abs=3)
    corrected_field = avdemo.load(tmp_path / "corrected.wav").sound(MEDIA_SAMPLE_RATE, 0, 2, channels=4)
    np.testing.assert_allclose(corrected_field, encode_concept("dog", 2), atol=1e-4)
    assert avdemo.load(tmp_path / "corrected.mp4").duration == pytest.approx(4, abs=0.05)


def test_save_rejects_an_infinite_rotation(rotated_result, tmp_path):
    with pytest.raises(avdemo.InputError, match=r"rotation must be .* got inf"):
        rotated_result.save(tmp_path, rotation=float("inf"))


def test_cached_windows_are_not_encoded_again(rotated_result, isolated_runtime):
    avdemo.map_sphere(rotated_result.clip, runtime=isolated_runtime)
    avdemo.map_sphere(rotated_result.clip, stage="correspondence", runtime=isolated_runtime)
    assert isolated_runtime.encoders.image.batch_sizes == [8]


@pytest.mark.slow
def test_command_writes_an_aligned_video_and_rejects_a_flat_one(tmp_path, capsys, runtime):
    sound_field = encode_concept("dog", 3, 70) + encode_concept("sheep", 3, 70)
    path = make_video(
        tmp_path / "scene.mp4", [draw_concept_panorama()] * 15, 5, sound_field, MEDIA_SAMPLE_RATE
    )
    arguments = [
        "sphere",
        str(path),
        str(EXAMPLES / "talker.mp4"),
        "--end",
        "2",
        "-o",
        str(tmp_path / "results"),
    ]
    assert main(arguments, runtime=runtime) == 1
    assert "talker.mp4 is a flat video" in capsys.readouterr().err
    summary = json.loads((tmp_path / "results/scene/result.json").read_text())
    assert compute_angle_error(summary["settings"]["corrected_by"], 70) < 10

    corrected_clip = avdemo.load(tmp_path / "results/scene/corrected.mp4")
    assert corrected_clip.channels == 4
    assert corrected_clip.duration == pytest.approx(3, abs=0.05)
    result = avdemo.map_sphere(corrected_clip, runtime=runtime)
    assert result.headline == "It lines up"
    assert result.probability > 0.9
    assert result.correction == 0


@pytest.mark.parametrize(
    "sound_field",
    [
        encode_ambisonics(synthesize_concept("piano", 2), 0, 90),
        np.pad(synthesize_noise(2)[None], ((0, 3), (0, 0))),
    ],
    ids=["overhead", "omnidirectional"],
)
def test_source_without_an_azimuth_gives_no_rotation_or_video(load_scene, runtime, tmp_path, sound_field):
    result = avdemo.map_sphere(load_scene(sound_field), runtime=runtime)
    assert result.rotation is None
    assert "unsure" in result.describe()
    file_names = [path.name for path in result.save(tmp_path)]
    assert file_names == ["sphere.png", "sources.csv", "sphere.npz", "result.json"]


def convert_to_fuma(ambix):
    w, y, z, x = ambix
    return np.stack([w / 2**0.5, x, y, z])


def test_fuma_is_converted(load_scene, runtime):
    clip = load_scene(convert_to_fuma(encode_concept("dog", 2)))
    (source,) = avdemo.map_sphere(clip, convention="fuma", runtime=runtime).sources
    assert source.azimuth == pytest.approx(VISIBLE_AZIMUTHS["dog"], abs=1)


@pytest.mark.parametrize(
    ("convert_channels", "convention", "expected_advice"),
    [(convert_to_fuma, "ambix", "choose FuMa"), (np.asarray, "fuma", "choose AmbiX")],
)
def test_wrong_convention_is_detected(load_scene, runtime, convert_channels, convention, expected_advice):
    clip = load_scene(convert_channels(encode_concept("dog", 2)))
    result = avdemo.map_sphere(clip, convention=convention, runtime=runtime)
    assert result.misread
    assert result.rotation is None
    assert expected_advice in result.describe()


@pytest.mark.parametrize(
    ("sound_field", "message"),
    [
        (np.zeros((4, MEDIA_SAMPLE_RATE), "f4"), "silent"),
        (np.tile(synthesize_noise(1), (4, 1)), "separate microphones"),
    ],
)
def test_audio_that_is_no_sound_field_is_rejected(load_scene, runtime, sound_field, message):
    with pytest.raises(avdemo.InputError, match=message):
        avdemo.map_sphere(load_scene(sound_field), runtime=runtime)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"clip": "scene.mp4"}, "clip must be a Clip"),
        ({"stage": "final"}, "final"),
        ({"convention": "n3d"}, "n3d"),
    ],
)
def test_invalid_argument_is_rejected(rotated_result, runtime, arguments, message):
    with pytest.raises(avdemo.InputError, match=message):
        avdemo.map_sphere(**{"clip": rotated_result.clip} | arguments, runtime=runtime)


def test_clip_shorter_than_one_step_is_mapped(runtime):
    result = avdemo.map_sphere(avdemo.load(MEADOW, start=1.5, end=1.53), runtime=runtime)
    assert result.times.tolist() == [1.5]
    assert result.maps.max() > 0.99
