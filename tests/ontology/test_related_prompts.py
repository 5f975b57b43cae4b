import pytest

from avdemo.ontology.prompt_embeddings import list_visual_prompts
from avdemo.ontology.related_prompts import list_competitor_prompts, list_hyponym_prompts


@pytest.mark.parametrize(
    ("query", "included", "excluded"),
    [
        ("a person", "a woman", "a dog"),
        ("People", "a crowd of people", "a dog"),
        ("Animals!", "a dog", "a man"),
        ("an insect", "a bee", "a dog"),
        ("some food", "vegetables", "a chair"),
    ],
)
def test_a_general_term_includes_precomputed_prompts(query, included, excluded):
    prompts = list_hyponym_prompts(query)
    assert included in prompts
    assert excluded not in prompts
    assert set(prompts) <= set(list_visual_prompts())


@pytest.mark.parametrize("query", ["a man", "a person running", "dog food", "", "犬"])
def test_a_specific_query_includes_nothing_else(query):
    assert list_hyponym_prompts(query) == []


def test_a_colour_competes_with_every_other():
    prompts = list_competitor_prompts("a Gray car")
    assert "a green car" in prompts
    assert "a grey car" not in prompts


def test_an_animal_competes_with_other_animals_but_not_with_its_own_prompts():
    prompts = list_competitor_prompts("dogs bark")
    assert {"a rabbit", "a horse"} <= set(prompts)
    assert not {"a dog", "a puppy", "a barking dog", "a man"} & set(prompts)


@pytest.mark.parametrize("query", ["an orange", "black and white", "a redwood tree", "a car"])
def test_any_other_query_has_no_competitors(query):
    assert list_competitor_prompts(query) == []
