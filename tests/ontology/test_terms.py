import pytest

from avdemo.ontology.terms import find_labeled_classes


@pytest.mark.parametrize("text", ["training", "a man waving", "organic", "engineer"])
def test_word_with_a_label_as_its_stem_matches_no_label(text):
    assert find_labeled_classes(text) == []
