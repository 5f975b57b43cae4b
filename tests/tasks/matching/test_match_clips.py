import csv

import numpy as np
import pytest

import avdemo
from avdemo.media import write_picture
from tests.fakes import draw_concepts, synthesize_concept
from tests.media_factories import make_audio, make_video
from tests.scenes import MEDIA_SAMPLE_RATE, load_sampler_shots


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """Three videos, a damaged file, and a photo and an audio file of one concept."""
    directory = tmp_path_factory.mktemp("clips")
    video_paths = [
        make_video(
            directory / f"{name}.mp4",
            [draw_concepts(name)] * 5,
            5,
            synthesize_concept(name, 1),
            MEDIA_SAMPLE_RATE,
        )
        for name in ("dog", "sheep", "piano")
    ]
    damaged_path = directory / "=broken.mp4"
    damaged_path.write_text("not a video")
    photo_path = directory / "horse.png"
    write_picture(photo_path, draw_concepts("horse"))
    audio_path = make_audio(directory / "horse.wav", synthesize_concept("horse", 1))
    return [*video_paths, damaged_path, photo_path, audio_path]


@pytest.fixture(scope="module")
def matches(paths, runtime):
    return avdemo.match_clips(paths, runtime=runtime)


def test_rows_and_columns_are_input_indices(matches):
    assert matches.sounds == [0, 1, 2, 5]
    assert matches.pictures == [0, 1, 2, 4]


def test_matching_pairs_rank_first_in_both_directions(matches):
    assert [matches.pictures_for(index)[0] for index in matches.sounds] == matches.pictures
    assert [matches.sounds_for(index)[0] for index in matches.pictures] == matches.sounds


@pytest.mark.slow
def test_real_clips_retrieve_themselves(real_runtime):
    matches = avdemo.match_clips(load_sampler_shots(0, 1, 2), runtime=real_runtime)
    assert "3 are found by their sound and 3 by their picture" in matches.describe()


def test_damaged_file_is_skipped_and_named(matches):
    assert list(matches.skipped) == [3]
    assert "=broken.mp4" in matches.describe()


def test_query_without_the_modality_is_rejected(matches):
    with pytest.raises(avdemo.InputError, match="Clip 4 has no sound"):
        matches.pictures_for(4)
    with pytest.raises(avdemo.InputError, match="Clip 5 has no picture"):
        matches.sounds_for(5)


@pytest.mark.parametrize(("index", "message"), [(4, "has sound"), (5, "has a picture")])
def test_inputs_with_a_single_modality_are_rejected(paths, runtime, index, message):
    with pytest.raises(avdemo.InputError, match=f"None of these clips {message}"):
        avdemo.match_clips([paths[index]], runtime=runtime)


def test_saved_matrix_has_named_rows(matches, tmp_path):
    matches.save(tmp_path)
    *_, (name, *values) = csv.reader((tmp_path / "matrix.csv").read_text("utf-8-sig").splitlines())
    assert name == "horse.wav"
    assert np.array(values, float) == pytest.approx(matches.matrix[-1], abs=1e-3)
