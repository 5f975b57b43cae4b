from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo.features.transcript import Word
from avdemo.ontology.prompt_embeddings import PromptEmbeddingsConfig
from avdemo.tasks.grounding.transcript_search import (
    EXACT_MATCH_SCORE,
    RESPELLED_MATCH_SCORE,
    group_into_lines,
    search_transcript,
)


def build_words(text, start=0.0):
    """Return a word every half second."""
    return [Word(start + index / 2, start + index / 2 + 0.4, word) for index, word in enumerate(text.split())]


def search_words(runtime, words, query):
    return search_transcript(runtime.features, words, query, PromptEmbeddingsConfig())


def find_exact_matches(runtime, words, query):
    moments = search_words(runtime, words, query).moments
    return [moment for moment in moments if moment.score == EXACT_MATCH_SCORE]


TRANSCRIPT = [
    *build_words("Thank you all for coming.", 100),
    *build_words("Our profits fell sharply last quarter.", 110),
    *build_words("The puppy ran into the garden. No.", 120),
    *build_words("Well, thank you!", 130),
]


@pytest.mark.parametrize(
    "query",
    [
        "thank you",
        " THANK,\nyou!! ",
        "thank-you",
        'someone says "thank you"',
        "she says “Thank you” to them",
        "the man's friend says 'thank you'",
        "when does he say thank you?",
        "somebody saying the words thank you",
    ],
)
def test_every_occurrence_is_found_for_any_phrasing(runtime, query):
    moments = search_words(runtime, TRANSCRIPT, query).moments
    assert [(moment.start, moment.end, moment.text) for moment in moments] == [
        (100, 100.9, "Thank you"),
        (130.5, 131.4, "thank you!"),
    ]
    assert {(moment.score, moment.sense) for moment in moments} == {(EXACT_MATCH_SCORE, "speech")}


@pytest.mark.parametrize(
    ("text", "query", "expected"),
    [
        ("un Café, merci", "cafe", ["Café,"]),
        ("die Straße dort", "STRASSE", ["Straße"]),
        ("I don't know", "don\u2019t", ["don't"]),
        ("I don't know", "dont know", ["don't know"]),
        ("it is Peter's turn", "peter", ["Peter's"]),
        ("Всё хорошо, спасибо.", "все хорошо", ["Всё хорошо,"]),
        ("非常 谢谢 大家。", "谢大", ["谢谢大家。"]),
        ("नमस्ते दुनिया", "दुनिया", ["दुनिया"]),
        ("no no no", "no no", ["no no"]),
        ("and I said no way", "I said no", ["I said no"]),
        ("I can't concatenate", "can", []),
        ("I can't concatenate", "cat", []),
        ("かき", "がき", []),
    ],
)
def test_exact_matches_are_whole_words_in_any_script(runtime, text, query, expected):
    assert [moment.text for moment in find_exact_matches(runtime, build_words(text), query)] == expected


@pytest.mark.parametrize(
    ("text", "query", "expected"),
    [
        ("she is 21 today", "twenty-one", ["21"]),
        ("she is twenty one today", "is 21", ["is twenty one"]),
        ("she is twenty one today", "twenty", ["twenty"]),
        ("back in 1984 we left", "in nineteen eighty four", ["in 1984"]),
        ("about 1,000 people", "one thousand people", ["1,000 people"]),
        ("some 5 million cars", "five million", ["5 million"]),
        ("cats and 205 dogs", "cats and two hundred and five dogs", ["cats and 205 dogs"]),
        ("the 3rd time", "third time", ["3rd time"]),
        ("up 50% today", "fifty percent", ["50%"]),
        ("up 50 floors", "fifty percent", []),
        ("she is 121 today", "twenty-one", []),
        ("she is 22 today", "21", []),
    ],
)
def test_numerals_equal_number_words(runtime, text, query, expected):
    assert [moment.text for moment in find_exact_matches(runtime, build_words(text), query)] == expected


@pytest.mark.parametrize(
    ("text", "query", "expected"),
    [
        ("my favorite color", "favourite colour", ["favorite color"]),
        ("at the center", "centre", ["center"]),
        ("we received 2 letters", "recieved two letters", ["received 2 letters"]),
        ("the house", "horse", []),
        ("it is impossible", "possible", []),
        ("I can't go", "I can go", []),
        ("room 12345", "room 12346", []),
    ],
)
def test_another_spelling_matches_with_a_lower_score(runtime, text, query, expected):
    moments = search_words(runtime, build_words(text), query).moments
    assert [moment.text for moment in moments if moment.score >= RESPELLED_MATCH_SCORE] == expected
    assert all(moment.score < EXACT_MATCH_SCORE for moment in moments)


NUMBER_TEXT = "zero oh one two ten twenty hundred million and point double first twenties 5 007 1.5 % dog"


@given(tokens=st.lists(st.sampled_from(NUMBER_TEXT.split()), min_size=1, max_size=8))
def test_any_sequence_of_number_words_matches_itself(runtime, tokens):
    text = " ".join(tokens)
    assert [moment.text for moment in find_exact_matches(runtime, build_words(text), text)] == [text]


def test_phrase_does_not_span_a_long_pause(runtime):
    assert find_exact_matches(runtime, [*build_words("thank"), *build_words("you", 60)], "thank you") == []


def test_paraphrase_matches_a_whole_line_with_a_lower_score(real_runtime):
    result = search_words(real_runtime, TRANSCRIPT, "someone talks about falling earnings")
    (moment,) = result.moments
    assert moment.text == "Our profits fell sharply last quarter."
    assert 0.5 <= moment.score < 0.9
    assert np.interp([105, 111], result.times, result.saliency) == pytest.approx([0, moment.score])


@pytest.mark.parametrize(
    ("line", "query"),
    [
        ("So after thinking about it for a while we bought a new car last week.", "purchased a vehicle"),
        ("Then you take the bowl and chop the onions into small pieces.", "dice an onion"),
    ],
)
def test_paraphrase_of_a_part_of_a_line_matches_the_line(real_runtime, line, query):
    result = search_words(real_runtime, [*TRANSCRIPT, *build_words(line, 140)], query)
    assert " ".join(moment.text for moment in result.moments) in line
    assert result.moments


@pytest.mark.parametrize("query", ["a volcano erupts", "applause", "yes", "", "?!", '""', "(.*", "погода"])
def test_absent_query_finds_nothing(real_runtime, query):
    result = search_words(real_runtime, [*TRANSCRIPT, *build_words("Это моя новая машина.", 140)], query)
    assert result.moments == []
    assert result.saliency.max() < 0.5


def test_empty_transcript_gives_an_empty_result(runtime):
    assert [len(field) for field in search_words(runtime, [], "hello")] == [0, 0, 0]
    assert group_into_lines([]) == []


def test_further_query_encodes_only_itself(isolated_runtime):
    search_words(isolated_runtime, TRANSCRIPT, "hello")
    encoder = isolated_runtime.encoders.sentence
    with patch.object(encoder, "encode_tokens", wraps=encoder.encode_tokens) as encode_tokens:
        search_words(isolated_runtime, list(TRANSCRIPT), "a dog")
    encode_tokens.assert_called_once_with(["a dog"])


def test_lines_end_with_sentences_and_at_pauses():
    words = [*build_words("Hello, Dr. Who. How are"), *build_words("你 好。 再 见", 9)]
    assert group_into_lines(words) == [
        (0, 1.4, "Hello, Dr. Who."),
        (1.5, 2.4, "How are"),
        (9, 9.9, "你好。"),
        (10, 10.9, "再见"),
    ]


def sample_words(seed, start):
    rng = np.random.default_rng(seed)
    spans = (start + np.cumsum(rng.exponential(0.3, 80) + 0.02)).reshape(-1, 2).tolist()
    return [Word(*span, rng.choice(["red", "green.", "ultramarine"], p=[0.2, 0.1, 0.7])) for span in spans]


@given(words=st.builds(sample_words, st.integers(0, 1000), st.floats(0, 14000)))
def test_lines_partition_the_words_within_the_subtitle_limits(words):
    lines = group_into_lines(words)
    assert " ".join(line.text for line in lines) == " ".join(word.text for word in words)
    assert all(len(line.text) <= 84 for line in lines)
    assert all(0 < line.end - line.start <= 7 for line in lines)
    assert all(first.end <= second.start for first, second in pairwise(lines))


@given(words=st.builds(sample_words, st.integers(0, 1000), st.floats(0, 14000)))
def test_moments_have_the_times_of_their_words_and_do_not_overlap(runtime, words):
    moments, times, saliency = search_words(runtime, words, "red")
    expected = [(word.start, word.end) for word in words if word.text == "red"]
    assert [(moment.start, moment.end) for moment in moments if moment.score == EXACT_MATCH_SCORE] == expected
    assert all(np.interp(np.mean(span), times, saliency) >= 0.47 for span in expected)
    moments.sort(key=lambda moment: moment.start)
    assert all(first.end <= second.start for first, second in pairwise(moments))
