"""The sound classes that count as correct for a clip's label. Model-labelled, from the labels alone."""

from avdemo.ontology.classes import SOUND_CLASSES, Role, find_classes_by_label

_INSTRUMENTS = tuple(name for name, entry in SOUND_CLASSES.items() if entry.role is Role.music)
_DRUMS = "drums", "hand drums", "tabla", "taiko"
_GUITARS = "acoustic guitar", "electric guitar"
_GUNS = "gun", "machine gun"
_HITS = tuple(name for name in SOUND_CLASSES if name.endswith(" hit"))
_CARS = "car", "engine", "race car"
_WATER = "splash", "water hit", "tap", "stream"

# A label that is not listed has the classes that the ontology gives it. () means that no class is correct.
CLASSES_BY_LABEL: dict[str, tuple[str, ...]] = {
    "arm wrestling": (),
    "baby laugh": ("baby", "laughter"),
    "baby laughter": ("baby", "laughter"),
    "bungee jumping": (),
    "cap gun shooting": _GUNS,
    "car engine": _CARS,
    "car engine knocking": _CARS,
    "cat eating": ("cat", "eating"),
    "concert crowd": ("crowd", "stadium", "applause", "rock band"),
    "diving": ("splash", "underwater"),
    "dog and baby": ("dog", "baby"),
    "driving a car": _CARS,
    "drum": _DRUMS,
    "drumstick hitting objects": _HITS,
    "erhu": ("violin",),
    "female speech, woman speaking": ("speech",),
    "firing cannon": ("cannon", "explosion"),
    "foot tapping": ("footsteps",),
    "football": ("ball", "stadium"),
    "guitar and keyboard": (*_GUITARS, "piano"),
    "gun": _GUNS,
    "hammer": ("hammer", "anvil"),
    "hammering": ("hammer", "anvil"),
    "hitting metal": ("metal hit", "hammer", "anvil"),
    "horse": ("horse", "galloping"),
    "people cheering": ("crowd", "stadium", "applause"),
    "people marching": ("footsteps",),
    "people playing instruments": (*_INSTRUMENTS, *_DRUMS),
    "play guitar": _GUITARS,
    "playing lacrosse": ("ball", "stadium", "footsteps"),
    "playing washboard": (),
    "printer printing": (),
    "race car, auto racing": _CARS,
    "rock concert": ("rock band", "electric guitar", "stadium"),
    "sharpen knife": (),
    "sloshing water": _WATER,
    "snowdrive": _CARS,
    "squishing water": _WATER,
    "striking bowling": ("bowling",),
    "train": ("train", "steam train"),
    "train horning": ("train", "steam train"),
    "waterfall burbling": ("waterfall", "stream"),
}


def find_expected_classes(label: str) -> tuple[str, ...] | None:
    """Return the classes that are correct for `label`, or None if it does not name a source."""
    return CLASSES_BY_LABEL.get(label, tuple(find_classes_by_label(label)) or None)
