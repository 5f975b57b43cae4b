"""The visual prompts that a short query includes, such as "a dog" for "an animal", or competes with."""

import re
from typing import NamedTuple

from avdemo.ontology.classes import CLASS_GROUPS, SOUND_CLASSES, normalize_label
from avdemo.ontology.prompt_embeddings import list_visual_prompts

COLORS = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "black", "white", "grey")
ARTICLES = frozenset({"a", "an", "the", "any", "some"})


class Category(NamedTuple):
    """Its members are the visual prompts of one of the ontology's groups, and those with one of `nouns`."""

    terms: str  # separated by spaces, like `nouns`
    group_phrase: str = ""
    nouns: str = ""

    def list_classes(self) -> list[str]:
        return [
            name
            for group in CLASS_GROUPS
            if self.group_phrase in group.phrases
            for name in group.sound_classes
        ]

    def list_prompts(self) -> list[str]:
        prompts = [prompt for name in self.list_classes() for prompt in SOUND_CLASSES[name].visual_prompts]
        nouns = set(self.nouns.split())
        return prompts + [prompt for prompt in list_visual_prompts() if nouns.intersection(prompt.split())]


ANIMALS = Category(
    "animal",
    group_phrase="animal",
    nouns="rabbit giraffe squirrel turtle lizard spider butterfly snail panda kangaroo ferret raccoon "
    "meerkat hamster",
)
CATEGORIES = (
    ANIMALS,
    Category(
        "person people someone somebody anyone human",
        nouns="person man woman child children people couple soldiers selfie",
    ),
    Category("food meal", nouns="food fruit vegetables cake soup"),
    Category("bird", "bird"),
    Category("insect", "insects"),
    Category("pet", "pets"),
    Category("vehicle", "vehicle"),
)


def list_hyponym_prompts(query: str) -> list[str]:
    """Return the ontology's visual prompts that a general term includes. Any other query has none."""
    term = " ".join(_list_singular_words(query))
    return [prompt for item in CATEGORIES if term in item.terms.split() for prompt in item.list_prompts()]


def list_competitor_prompts(query: str) -> list[str]:
    """Return the prompts that resemble the query and exclude it: other colours, and other animals."""
    return _list_recolored_prompts(query) + _list_other_animal_prompts(query)


def _list_recolored_prompts(query: str) -> list[str]:
    """A colour must precede its noun, since "an orange" is a fruit."""
    words = re.sub(r"\bgray\b", "grey", query.casefold()).split()
    color_indices = [index for index, word in enumerate(words) if word in COLORS]
    if len(color_indices) != 1 or color_indices[0] == len(words) - 1:
        return []
    (index,) = color_indices
    other_colors = [color for color in COLORS if color != words[index]]
    return [" ".join([*words[:index], color, *words[index + 1 :]]) for color in other_colors]


def _list_other_animal_prompts(query: str) -> list[str]:
    words = set(_list_singular_words(query))
    named_classes = words.intersection(ANIMALS.list_classes())
    if not (named_classes or words.intersection(ANIMALS.nouns.split())):
        return []
    own_prompts = {prompt for name in named_classes for prompt in SOUND_CLASSES[name].visual_prompts}
    return [
        prompt
        for prompt in ANIMALS.list_prompts()
        if prompt not in own_prompts and words.isdisjoint(_list_singular_words(prompt))
    ]


def _list_singular_words(text: str) -> list[str]:
    return [word.removesuffix("s") for word in normalize_label(text).split() if word not in ARTICLES]
