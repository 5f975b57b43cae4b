import pytest
from hypothesis import given
from hypothesis import strategies as st

import avdemo
from avdemo.features.transcript import Word
from avdemo.tasks.grounding.exclusion import subtract_moments
from avdemo.tasks.grounding.moment import Modality, Moment
from tests.moment_fixtures import make_shot_video
from tests.scenes import EXAMPLES

SHOT_NAMES = ["sheep", "dog", "piano", "horse", "dog"]
SHOT_SECONDS = 5
MOMENTS = st.builds(
    lambda start, length: Moment(start, start + length, 0.9, Modality.picture),
    st.floats(0, 20),
    st.floats(0.1, 10),
)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    shots = [(name, SHOT_SECONDS) for name in SHOT_NAMES]
    return avdemo.load(
        make_shot_video(tmp_path_factory.mktemp("exclusion") / "a.mp4", *shots, has_audio=True)
    )


@pytest.fixture(scope="module")
def cow_audio():
    return avdemo.load(EXAMPLES / "cow.ogg")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("a scene without a dog", ["sheep", "piano", "horse"]),
        ("anything but horses", ["sheep", "dog", "piano", "dog"]),
        ("no dogs or horses", ["sheep", "piano"]),
        ("a dog or a horse", ["dog", "horse", "dog"]),
        ("a dog or a horse, but not a horse", ["dog", "dog"]),
    ],
)
def test_query_finds_exactly_the_stated_shots(clip, runtime, query, expected):
    moments = avdemo.find_moments(clip, query, runtime=runtime).moments
    matched_names = [
        name
        for index, name in enumerate(SHOT_NAMES)
        if any(moment.start < (index + 0.5) * SHOT_SECONDS < moment.end for moment in moments)
    ]
    assert matched_names == expected


def test_unknown_sound_is_not_reported_as_absent(cow_audio, real_runtime):
    description = avdemo.find_moments(cow_audio, "a zipper closes", runtime=real_runtime).describe()
    assert description == "Nothing was searched. Unknown as a sound, so not listened for: “a zipper closes”."


def test_known_absent_sound_is_reported_as_absent(cow_audio, runtime):
    description = avdemo.find_moments(cow_audio, "a baby is crying in a cot", runtime=runtime).describe()
    assert description.endswith("is not heard. Listened for: baby.")


def test_exclusion_that_cannot_be_searched_matches_nothing(cow_audio, runtime):
    assert avdemo.find_moments(cow_audio, "no zipper", runtime=runtime).moments == []


def test_negated_query_in_the_transcript_is_a_quotation(cow_audio, runtime, monkeypatch):
    words = [Word(0.1, 0.3, "Never"), Word(0.3, 0.5, "give"), Word(0.5, 0.7, "up.")]
    monkeypatch.setattr("avdemo.tasks.grounding.search.transcribe_clip", lambda *_: words)
    moments = avdemo.find_moments(cow_audio, "never give up", senses="speech", runtime=runtime).moments
    assert [moment.text for moment in moments] == ["Never give up."]


@given(moment=MOMENTS, excluded_moments=st.lists(MOMENTS, max_size=5))
def test_no_remainder_overlaps_an_excluded_moment(moment, excluded_moments):
    assert not any(
        remainder.start < excluded.end and excluded.start < remainder.end
        for remainder in subtract_moments([moment], excluded_moments)
        for excluded in excluded_moments
    )
