import pytest

from avdemo.ontology.classes import CLASSIFIER_CLASSES


@pytest.fixture(scope="module")
def custom_matcher(real_runtime):
    return real_runtime.load_prompt_encoder().get_class_matcher(("dog", "phone"))


@pytest.fixture(scope="module")
def matcher(real_runtime):
    return real_runtime.load_prompt_encoder().get_class_matcher(tuple(sorted(CLASSIFIER_CLASSES)))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("applause", ("applause",)),
        ("The audience bursts into APPLAUSE!", ("applause",)),
        ("a dog barks", ("dog",)),
        ("someone knocks at the door", ("knocking",)),
        ("the baby starts to cry", ("baby",)),
        ("birds are singing", ("birdsong",)),
        ("another person is at the refrigerator laughing", ("laughter",)),
        ("a guitar is playing", ("acoustic guitar", "electric guitar")),
        ("dog and sheep", ("dog", "sheep or goat")),
        ("the sound of a distant motorbike", ("motorcycle",)),
        ("a baby is crying in a cot", ("baby",)),
        ("a baby in a car cries", ("baby",)),
        ("fireworks explode in the sky", ("fireworks",)),
        ("the bell in the old tower rings", ("bell",)),
    ],
)
def test_query_about_a_sound_matches_its_classes(matcher, query, expected):
    assert matcher.match_classifier_classes(query).classes == expected


@pytest.mark.parametrize(
    "query",
    [
        "the dog jumps into the pool",
        "a red car",
        "a dog and a ball",
        "a tree with rough bark",
        "no music",
        "the sound of a zipper",
        "a zipper closes",
        "the sound of a zipper closing",
        "a loud noise",
        "",
        "???",
        "犬が吠える",
    ],
)
def test_visual_query_or_unknown_sound_matches_no_class(matcher, query):
    assert matcher.match_classifier_classes(query).classes == ()


def test_any_named_source_matches_in_an_audio_search(matcher):
    assert matcher.match_classifier_classes("a dog in a garden", is_about_audio=True).classes == ("dog",)


def test_unknown_part_of_a_list_is_reported(matcher):
    match = matcher.match_classifier_classes("a dog barks and a zipper closes")
    assert match.unknown_texts == ("a zipper closes",)


def test_retrained_classifier_matches_its_custom_class(custom_matcher):
    assert custom_matcher.match_classifier_classes("a phone rings").classes == ("phone",)


def test_retrained_classifier_does_not_match_a_class_that_it_lacks(custom_matcher):
    assert custom_matcher.match_classifier_classes("applause").classes == ()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("two sea lions", ["sea lion"]),
        ("a hound", ["dog"]),
        ("geese", ["goose"]),
        ("a goat bleating", ["goat"]),
        ("a train roars past", ["train"]),
        ("a canary singing", ["songbird"]),
        ("people talking", ["speech"]),
        ("loud noises", []),
        ("quarterly tax returns", []),
    ],
)
def test_text_matches_its_sound_classes(matcher, text, expected):
    assert [term.sound_classes[0] for term in matcher.match_sound_classes(text)] == expected
