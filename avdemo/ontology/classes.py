"""The sound ontology of classes.toml, and lookups by name or label."""

import re
import tomllib
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any


class Role(StrEnum):
    """How a sound class is mixed."""

    ambience = "ambience"
    steady = "steady"
    call = "call"
    struck = "struck"
    music = "music"


class Timing(StrEnum):
    """The visual event that marks an impact."""

    stroke = "stroke"  # the end of a downward motion
    swing = "swing"  # the end of a motion in any direction
    flash = "flash"


@dataclass(frozen=True)
class SoundClass:
    """A source that Foley detects and synthesizes. classes.toml documents the fields."""

    parent: str | None
    role: Role
    visual_prompts: tuple[str, ...]
    labels: tuple[str, ...]  # normalized; the first is the class name
    fallback: str | None
    timing: Timing
    requires_motion: bool
    is_unobtrusive: bool


@dataclass(frozen=True)
class ClassifierClass:
    """An output of the sound classifier."""

    visual_prompts: tuple[str, ...]
    labels: tuple[str, ...]  # normalized
    phrases: tuple[str, ...]


@dataclass(frozen=True)
class ClassGroup:
    """Phrases that denote several classes."""

    phrases: tuple[str, ...]
    classifier_classes: tuple[str, ...]
    sound_classes: tuple[str, ...]


def normalize_label(label: str) -> str:
    """Convert a label or a file name to lower-case words separated by single spaces."""
    return " ".join(re.findall(r"[^\W_]+", label.casefold()))


def find_classes_by_label(label: str) -> list[str]:
    """Return every sound class that has `label`: "guitar" is acoustic or electric."""
    normalized_label = normalize_label(label)
    return [name for name, sound_class in SOUND_CLASSES.items() if normalized_label in sound_class.labels]


def resolve_label(label: str) -> str:
    """Return the first sound class that has `label`, or else the normalized label as a custom class."""
    return next(iter(find_classes_by_label(label)), normalize_label(label))


def get_role(class_name: str) -> Role:
    """Return the role of a sound class. A custom class is steady."""
    return SOUND_CLASSES[class_name].role if class_name in SOUND_CLASSES else Role.steady


def get_visual_prompts(class_name: str) -> tuple[str, ...]:
    """Return the visual prompts of a sound class. That of a custom class is its name."""
    return SOUND_CLASSES[class_name].visual_prompts if class_name in SOUND_CLASSES else (class_name,)


def get_child_classes(*classifier_classes: str) -> tuple[str, ...]:
    """Return the sound classes whose parent is one of `classifier_classes`."""
    return tuple(name for name, child in SOUND_CLASSES.items() if child.parent in classifier_classes)


def _build_sound_class(name: str, entry: dict[str, Any]) -> SoundClass:
    return SoundClass(
        parent=entry.get("parent"),
        role=Role(entry["role"]),
        visual_prompts=tuple(entry["visual_prompts"]),
        labels=(name, *map(normalize_label, entry.get("labels", []))),
        fallback=entry.get("fallback"),
        timing=Timing(entry.get("timing", Timing.stroke)),
        requires_motion=entry.get("requires_motion", False),
        is_unobtrusive=entry.get("is_unobtrusive", False),
    )


def _build_classifier_class(entry: dict[str, Any]) -> ClassifierClass:
    return ClassifierClass(
        visual_prompts=tuple(entry["visual_prompts"]),
        labels=tuple(map(normalize_label, entry["labels"])),
        phrases=tuple(entry["phrases"]),
    )


def _build_group(entry: dict[str, Any]) -> ClassGroup:
    members = [*entry.get("sound_classes", []), *get_child_classes(*entry["classifier_classes"])]
    return ClassGroup(
        phrases=tuple(entry["phrases"]),
        classifier_classes=tuple(entry["classifier_classes"]),
        sound_classes=tuple(dict.fromkeys(members)),
    )


_ONTOLOGY = tomllib.loads(Path(__file__).with_name("classes.toml").read_text(encoding="utf-8"))

SOUND_CLASSES = {name: _build_sound_class(name, entry) for name, entry in _ONTOLOGY["sound_classes"].items()}
CLASSIFIER_CLASSES = {
    name: _build_classifier_class(entry) for name, entry in _ONTOLOGY["classifier_classes"].items()
}
CLASS_GROUPS = tuple(map(_build_group, _ONTOLOGY["groups"]))
SILENT_PROMPTS: list[str] = _ONTOLOGY["silent_prompts"]
SCENE_PROMPTS: list[str] = _ONTOLOGY["scene_prompts"]
VOCABULARY: dict[str, list[str]] = _ONTOLOGY["vocabulary"]
SOURCE_FACTS: dict[str, Any] = _ONTOLOGY["sources"]
ROOM_TONE = "room tone"  # the ambience of a scene that has no other
PERCUSSION_CLASSES = "drums", "hand drums", "tabla", "taiko"  # music, although their role is `struck`
