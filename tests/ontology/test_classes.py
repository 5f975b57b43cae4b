from avdemo.ontology.classes import CLASS_GROUPS, CLASSIFIER_CLASSES, SOUND_CLASSES
from avdemo.ontology.prompt_embeddings import PromptEmbeddings, list_visual_prompts
from avdemo.runtime import Runtime


def test_classifier_classes_are_those_of_the_shipped_weights():
    assert sorted(CLASSIFIER_CLASSES) == Runtime().load_sound_model().class_names


def test_every_visual_prompt_has_a_shipped_embedding():
    shipped_prompts = Runtime().load_model(PromptEmbeddings).config.visual_prompts
    assert list_visual_prompts() == shipped_prompts, "run tools/embed_visual_prompts.py"


def test_every_referenced_sound_class_exists():
    fallbacks = {entry.fallback for entry in SOUND_CLASSES.values() if entry.fallback}
    assert fallbacks.union(*(group.sound_classes for group in CLASS_GROUPS)) <= set(SOUND_CLASSES)


def test_every_referenced_classifier_class_exists():
    parents = {entry.parent for entry in SOUND_CLASSES.values() if entry.parent}
    assert parents.union(*(group.classifier_classes for group in CLASS_GROUPS)) <= set(CLASSIFIER_CLASSES)
