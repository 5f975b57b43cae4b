"""Facts about the classifier classes as sources: which are music, and which name the same source."""

from avdemo.ontology.classes import CLASS_GROUPS, SOURCE_FACTS

BACKGROUND_MUSIC = "background music"  # a produced recording, which usually has no source in view
VOICE_CLASSES = frozenset(SOURCE_FACTS["voices"])
ENSEMBLE_CLASSES = frozenset(SOURCE_FACTS["ensembles"])  # several instruments at once
MUSIC_CLASSES = ENSEMBLE_CLASSES.union(
    *(group.classifier_classes for group in CLASS_GROUPS if group.phrases[0] == "music")
)
INSTRUMENT_CLASSES = MUSIC_CLASSES - ENSEMBLE_CLASSES - VOICE_CLASSES


def list_unlabelled_classes(class_name: str) -> set[str]:
    """Return the other classes that a recording with the label `class_name` may contain."""
    instruments = INSTRUMENT_CLASSES if class_name in ENSEMBLE_CLASSES else ()
    return {*SOURCE_FACTS["unlabelled"].get(class_name, ()), *instruments}


def is_same_source(class_name: str, other_name: str) -> bool:
    """Whether two classes that are heard together probably describe one source, as "car" and "engine" do."""
    return class_name == other_name or any(
        class_name in names and other_name in names for names in SOURCE_FACTS["synonyms"]
    )
