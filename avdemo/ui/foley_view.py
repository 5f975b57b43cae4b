"""The Foley tab's view, and the cues as its editor sends and receives them."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import gradio as gr
import numpy as np
from pydantic import BaseModel, Field, ValidationError

from avdemo.core.timecode import format_time
from avdemo.media import encode_jpeg
from avdemo.ontology.classes import SOUND_CLASSES, Role
from avdemo.tasks.foley.cue_rendering import RenderedCue
from avdemo.tasks.foley.cues import Cue
from avdemo.tasks.foley.pipeline import SoundtrackPlan
from avdemo.tasks.foley.result import Soundtrack
from avdemo.ui import player, session_files
from avdemo.ui.view import Card, CueEditor, Take, View

SPECTROGRAM_JPEG_QUALITY = 88
MAX_CUE_COUNT = 20_000


class EditorCue(NamedTuple):
    cue_id: int
    cue: Cue
    is_suggestion: bool


class _CueEntry(BaseModel, extra="allow"):
    """The other members are the fields of `Cue`."""

    id: int
    is_suggestion: bool = False
    is_unresolved: bool = False  # its label is text that the user typed


class CueEdit(BaseModel):
    """The event `cues_edited`."""

    result_id: str
    edit_number: int
    take_index: int = 0
    cues: list[_CueEntry] = Field(max_length=MAX_CUE_COUNT)

    def resolve_cues(self, plan: SoundtrackPlan) -> tuple[EditorCue, ...]:
        """Raise InputError if a cue is invalid, or its text names no sound of the engine."""
        editor_cues = []
        for entry in self.cues:
            cue = Cue.from_entry(entry.model_extra)
            if entry.is_unresolved:
                label, description = plan.resolve_name(cue.label)
                cue = replace(cue, label=label, description=description)
            editor_cues.append(EditorCue(entry.id, cue, entry.is_suggestion))
        return tuple(editor_cues)


def parse_edit(data: Any) -> CueEdit:
    try:
        return CueEdit.model_validate(data)
    except ValidationError:
        raise gr.Error("The edit is not a list of cues; reload the page.", print_exception=False) from None


def list_editor_cues(plan: SoundtrackPlan) -> tuple[EditorCue, ...]:
    """Number the plan's cues and suggestions."""
    return tuple(
        EditorCue(index, cue, is_suggestion=index >= len(plan.cues))
        for index, cue in enumerate([*plan.cues, *plan.suggestions])
    )


def apply_editor_cues(plan: SoundtrackPlan, editor_cues: Sequence[EditorCue]) -> SoundtrackPlan:
    return plan.replace_cues(
        [item.cue for item in editor_cues if not item.is_suggestion],
        [item.cue for item in editor_cues if item.is_suggestion],
    )


def build_editor_view(
    detected_plan: SoundtrackPlan, editor_cues: Sequence[EditorCue], result_id: str, edit_number: int
) -> CueEditor:
    return {
        "result_id": result_id,
        "edit_number": edit_number,
        "cues": _serialize_cues(editor_cues),
        "detected_cues": _serialize_cues(list_editor_cues(detected_plan)),
        "classes": sorted(detected_plan.supported_classes),
        "ambience_classes": [name for name, entry in SOUND_CLASSES.items() if entry.role is Role.ambience],
    }


def build_take_view(label: str, title: str, spectrogram: np.ndarray, audio_path: Path | None = None) -> Take:
    return {
        "label": label,
        "title": title,
        "image_url": player.publish_image(encode_jpeg(spectrogram, SPECTROGRAM_JPEG_QUALITY)),
        "audio_url": session_files.get_file_url(audio_path) if audio_path else None,
    }


def build_source_view(track: Soundtrack, plan: SoundtrackPlan) -> View:
    impact_spans = [(time, time, "", True) for time in track.impacts]
    rendered_cues = sorted(track.rendered_cues, key=lambda rendered: rendered.cue.start)
    return {
        "tracks": [player.create_span_track("Impacts", impact_spans)] if impact_spans else [],
        "result_cards": [_build_card(rendered, plan) for rendered in rendered_cues],
    }


def _serialize_cues(editor_cues: Sequence[EditorCue]) -> list[dict[str, Any]]:
    return [
        {"id": item.cue_id, "is_suggestion": item.is_suggestion, **asdict(item.cue)} for item in editor_cues
    ]


def _build_card(rendered: RenderedCue, plan: SoundtrackPlan) -> Card:
    source = rendered.source
    origin = "Asked for" if source.prompted else f"Seen · {source.score:.2f}" if source.score else "Added"
    if source.voice != source.kind:
        origin += f" · voiced as {source.voice}"
    return player.create_card(
        (source.start, source.end),
        plan.renderer.tracker.scenes.get_thumbnail((source.start + source.end) / 2),
        source.kind.capitalize(),
        f"{format_time(source.start)} to {format_time(source.end)}",
        origin,
    )
