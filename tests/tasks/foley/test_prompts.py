import pytest

from avdemo.ontology.classes import SOUND_CLASSES
from avdemo.tasks.foley.prompts import interpret_prompt
from avdemo.tasks.foley.source_detection import Detection
from avdemo.tasks.foley.source_selection import select_sources

MAIN_DETECTIONS = [
    Detection(name, index, index + 1, {name: 0.9}) for index, name in enumerate(["dog", "horse", "taiko"])
]
AMBIENCE_DETECTIONS = [Detection("forest", 0, 3, {"forest": 0.9})]


def apply_prompt(prompt, runtime):
    parsed_prompt = interpret_prompt(prompt, SOUND_CLASSES, runtime.load_prompt_encoder())
    sources, _ = select_sources(MAIN_DETECTIONS, AMBIENCE_DETECTIONS, parsed_prompt, SOUND_CLASSES)
    return sources


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("", "dog horse taiko forest"),
        ("no music, dogs or horses", "forest"),
        ("without music and dogs", "horse forest"),
        ("never any dogs", "horse taiko forest"),
        ("neither dogs nor music", "horse forest"),
        ("remove the dog", "horse taiko forest"),
        ("no barking", "horse taiko forest"),
        ("non-musical", "dog horse forest"),
        ("no drums", "dog horse forest"),
        ("no BGM", "dog horse forest"),
        ("don't add music", "dog horse forest"),
        ("no animals", "taiko forest"),
        ("no animals except the dog", "dog taiko forest"),
        ("no background noise", "dog horse taiko"),
        ("rain, no ambience", "dog horse taiko rain"),
        ("with birds in the background", "dog horse taiko forest songbird"),
        ("add rain", "dog horse taiko forest rain"),
        ("rain", "dog horse taiko rain"),
        ("a cat instead of a dog", "cat horse taiko forest"),
        ("rain instead of the forest", "dog horse taiko rain"),
        ("only the dog", "dog"),
        ("ambience only", "forest"),
        ("only rain", "rain"),
        ("mute everything but the horse", "horse"),
        ("a cat and nothing else", "cat"),
        ("less music", "dog horse taiko forest"),
        ("taiko drums but no music", "forest"),
        ("silence", ""),
        ("no sound at all", ""),
    ],
)
def test_prompt_selects_the_stated_classes(runtime, prompt, expected):
    assert {source.kind for source in apply_prompt(prompt, runtime)} == set(expected.split())


def test_substitute_takes_only_the_span_of_the_replaced_source(runtime):
    sources = apply_prompt("replace the horse with a cow", runtime)
    assert [(source.start, source.end) for source in sources if source.kind == "cow"] == [(1, 2)]


def test_real_sentence_encoder_matches_a_paraphrase(real_runtime):
    assert {source.kind for source in apply_prompt("a hound", real_runtime)} == {"dog", "forest"}


def test_adding_a_detected_class_gives_one_source(runtime):
    sources = apply_prompt("add a horse", runtime)
    assert [(source.start, source.end) for source in sources if source.kind == "horse"] == [(0, 3)]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("", ""),
        ("add birds, no BGM", "Read as: add songbird; no music."),
        ("a cat instead of a dog", "Read as: cat instead of dog."),
        ("rain, no flurble", "Read as: rain. Not understood: the exclusion of “flurble”."),
        ("less music", "Not understood: a change in the level of “music”."),
        ("???", "Not understood: “???”."),
    ],
)
def test_description_says_how_the_prompt_was_read(runtime, prompt, expected):
    assert interpret_prompt(prompt, SOUND_CLASSES, runtime.load_prompt_encoder()).describe() == expected
