import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo.ontology.parsing import Intent, parse_prompt, parse_query, split_alternatives

INTENT_PREFIXES = {
    Intent.INCLUDE: "",
    Intent.ADD: "+",
    Intent.KEEP: "=",
    Intent.EXCLUDE: "-",
    Intent.SUBSTITUTE: ">",
    Intent.UNSUPPORTED: "?",
}

PROMPTS = {
    "a dog and a sheep": "a dog|a sheep",
    "no music, dogs or horses": "-music|-dogs|-horses",
    "no music, dogs, horses": "-music|-dogs|-horses",
    "no music, dogs, and horses": "-music|-dogs|-horses",
    "without music and dogs": "-music|-dogs",
    "never any dogs": "-any dogs",
    "neither dogs nor music": "-dogs|-music",
    "remove the dog": "-the dog",
    "Please get rid of the dog and the horse!": "-the dog|-the horse",
    "non-musical": "-musical",
    "no BGM": "-BGM",
    "NO MUSIC": "-MUSIC",
    "no-music": "-music",
    "don't add music": "-music",
    "dont add any music": "-any music",
    "I don\u2019t want to hear the dog": "-the dog",
    "there should not be any music": "-any music",
    "w/o music/dogs": "-music|-dogs",
    "rain -music": "rain|-music",
    "music off": "-music",
    "music: none": "-music",
    "a dog-free track": "-a dog",
    "the dog should be silent": "-the dog",
    "the dog shouldn't bark": "-the dog",
    "leave the dog out": "-the dog out",
    "everything but the dog": "-the dog",
    "all sounds except music and dogs": "-music|-dogs",
    "a cat, not a dog": "a cat|-a dog",
    "no music, heavy rain": "-music|heavy rain",
    "no music, rain": "-music|rain",
    "no music, no dogs, birds": "-music|-dogs|birds",
    "no music and a dog barking": "-music|a dog barking",
    "no music. Birds": "-music|Birds",
    "no dogs but cats": "-dogs|cats",
    "rain but no thunder": "rain|-thunder",
    "rain with no thunder": "rain|-thunder",
    "no animals except the dog": "-animals|=the dog",
    "mute everything but the dog": "-everything|=the dog",
    "don't remove the dog": "=the dog",
    "remove the music and add rain": "-the music|+rain",
    "a cat instead of a dog": ">a cat|-a dog",
    "instead of a dog, a cat": "-a dog|>a cat",
    "replace the dog with a cat": "-the dog|>a cat",
    "swap the dog for a cat": "-the dog|>a cat",
    "turn the dog into a lion": "-the dog|>a lion",
    "no dog, a cat instead": "-dog|>a cat",
    "with birds in the background": "+birds in the background",
    "birds in the background": "+birds in the background",
    "add birds and wind": "+birds|+wind",
    "birds too": "+birds",
    "+ birds": "+birds",
    "a dog with birds": "a dog|+birds",
    "horses yes, dogs no": "horses yes|-dogs",
    "dogless": "-dog",
    "a forest, nothing musical": "a forest|-musical",
    "do away with the dog": "-the dog",
    "I'd rather not have any music": "-any music",
    "make the dog a cat": "-the dog|>a cat",
    "make the dog sound like a cat": "-the dog|>a cat",
    "change a dog to a cat": "-a dog|>a cat",
    "endless rain": "endless rain",
    "dogs and cats only": "=dogs|=cats",
    "just add birds": "+birds",
    "take the horse away": "-the horse away",
    "the engine turns off": "the engine turns off",
    "non-musical rain": "-musical|rain",
    "less music": "?music",
    "non-stop rain": "non-stop rain",
    "a plane taking off": "a plane taking off",
    "a piano and a cannon": "a piano|a cannon",
    "not only rain but also thunder": "not only rain|+thunder",
}

QUERIES = {
    "a scene without a dog": ("", ["a dog"]),
    "anything but horses": ("", ["horses"]),
    "everything except the dog and the horse": ("", ["the dog", "the horse"]),
    "show me scenes with no dogs or horses": ("", ["dogs", "horses"]),
    "shots that don't contain a dog": ("", ["a dog"]),
    "where there is no music": ("", ["music"]),
    "the dog is not visible": ("", ["the dog"]),
    "non-human animals": ("animals", ["human"]),
    "not a dog": ("", ["a dog"]),
    "nobody is talking": ("", ["nobody is talking"]),
    "animals other than dogs": ("animals", ["dogs"]),
    "an animal but not a horse": ("an animal", ["a horse"]),
    "a horse instead of a dog": ("a horse", ["a dog"]),
    "a man without a hat walks a dog": ("a man walks a dog", ["a hat"]),
    "a street with no cars at night": ("a street at night", ["cars"]),
    "a dog that is not barking": ("a dog", ["barking"]),
    "a dog and a ball, no people": ("a dog and a ball", ["people"]),
}

LITERAL_QUERIES = [
    "I do not know",
    "I don't want to go",
    "it's not my fault",
    "don't worry",
    "no thanks",
    "no",
    "a no parking sign",
    "a do not enter sign",
    "a sign that says no entry",
    'she says "not today"',
    "he says he will never leave",
    "the No. 5 bus",
    "a baby that can't stop laughing",
    "a man runs without stopping",
    "a small but fast dog",
    "a man removes his hat",
    "cut the cake",
    "a sugar-free drink",
    "a knot in a notebook",
    "nothing but sky",
    "犬が吠える",
]

NOUNS = st.lists(st.sampled_from(["dogs", "music", "horses", "drums", "cars"]), min_size=1, unique=True)
WORDS = "no not a dog cats and or but , . instead of with without replace for too off only except nobody less"
TEXTS = st.text(max_size=60) | st.lists(st.sampled_from(WORDS.split()), max_size=12).map(" ".join)


@pytest.mark.parametrize(("prompt", "expected"), PROMPTS.items())
def test_prompt_clauses_have_the_stated_intent(prompt, expected):
    clauses = parse_prompt(prompt).clauses
    assert "|".join(INTENT_PREFIXES[clause.intent] + clause.text for clause in clauses) == expected


@pytest.mark.parametrize(("query", "expected"), QUERIES.items())
def test_query_is_split_into_included_text_and_exclusions(query, expected):
    parsed_text = parse_query(query)
    expected_text, expected_exclusions = expected
    assert parsed_text.included_text == expected_text
    assert parsed_text.get_texts(Intent.EXCLUDE) == expected_exclusions


@pytest.mark.parametrize("query", LITERAL_QUERIES)
def test_negative_word_that_excludes_nothing_leaves_query_unchanged(query):
    assert parse_query(query).included_text == query


@pytest.mark.parametrize(
    "prompt", ["only rain", "rain only", "just rain", "nothing but rain", "no sound except rain"]
)
def test_only_makes_prompt_exclusive(prompt):
    assert parse_prompt(prompt).is_exclusive


def test_each_replacement_has_its_own_substitute():
    clauses = parse_prompt("a cat instead of a dog and a cow instead of a horse, no music").clauses
    substitutes = {clause.text: clause.substitutes for clause in clauses if clause.intent is Intent.EXCLUDE}
    assert substitutes == {"a dog": ("a cat",), "a horse": ("a cow",), "music": ()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a dog or a horse", ["a dog", "a horse"]),
        ("dogs, cats or horses", ["dogs", "cats", "horses"]),
        ("a black or white dog", ["a black or white dog"]),
        ("a dog, a ball", ["a dog, a ball"]),
    ],
)
def test_only_parallel_alternatives_are_split(text, expected):
    assert split_alternatives(text) == expected


@given(
    parse=st.sampled_from([parse_prompt, parse_query]),
    negation=st.sampled_from(["no", "without", "never", "anything but", "don't include", "exclude"]),
    nouns=NOUNS,
    conjunction=st.sampled_from([" or ", " and ", ", or ", " nor ", ", "]),
)
def test_negation_covers_every_item_of_a_list(parse, negation, nouns, conjunction):
    items = conjunction.join(filter(None, [", ".join(nouns[:-1]), nouns[-1]]))
    assert parse(f"{negation} {items}").get_texts(Intent.EXCLUDE) == nouns


@given(parse=st.sampled_from([parse_prompt, parse_query]), text=TEXTS)
def test_every_clause_is_a_nonempty_substring(parse, text):
    clause_texts = [clause.text for clause in parse(text).clauses]
    assert "" not in clause_texts
    assert all(clause_text in text for clause_text in clause_texts)


@given(text=TEXTS.filter(lambda text: not {'"', "\n"} & {*text}))
def test_quotation_excludes_nothing(text):
    assert not parse_query(f'"a {text.encode("ascii", "ignore").decode()}"').get_texts(Intent.EXCLUDE)
