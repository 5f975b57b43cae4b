"""The Emotion tab."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import gradio as gr
import numpy as np

from avdemo.core.timecode import format_time
from avdemo.errors import InputError
from avdemo.results.comparison import write_stacked_figures
from avdemo.runners import RunnerKind
from avdemo.tasks.emotion.inputs import Modality
from avdemo.tasks.emotion.labels import LABELS
from avdemo.tasks.emotion.person import PersonEmotion
from avdemo.tasks.emotion.pipeline import read_emotion
from avdemo.tasks.emotion.reading import EmotionReading, Segment, get_top_label
from avdemo.tasks.emotion.result import DISCLAIMER, Emotion
from avdemo.ui import player, session_files
from avdemo.ui.clip_panel import ClipPanel
from avdemo.ui.jobs import JobContext
from avdemo.ui.selection import ClipSelection
from avdemo.ui.tab_controller import TabController, TabState
from avdemo.ui.view import Card, PersonEntry, Prediction, Track, View, ViewSettings
from avdemo.visualization.emotion import EMOTION_COLORS, SegmentColumns

MAX_CARD_COUNT = 20
ATTENTION_TRACK_PIXELS = 34
PROBABILITY_TRACK_PIXELS = 92
MIN_CAPTION_PROBABILITY = 0.5  # of a segment's label, to be written on the face
UNSURE_COLOR = "#d4d4d8"


@dataclass
class EmotionTabState(TabState):
    original: Emotion | None = None
    result: Emotion | None = None  # `original` with the user's erasures
    person_name: str = ""  # of the person whose prediction is shown; empty for the whole clip


def build_emotion_tab(tab: gr.Tab, panel: ClipPanel) -> TabController:
    controller = TabController(tab, panel, "emotion", EmotionTabState())
    with gr.Row(elem_classes="settings", equal_height=True):
        with gr.Column(scale=6, min_width=260, elem_classes="hint"):
            gr.Markdown(DISCLAIMER)
        erase_button, restore_button, compare_button = controller.add_buttons(
            "Erase key segments", "Restore", "Compare"
        )
    video_player = controller.add_player("Figure and segments", empty_text="The prediction appears here")
    with gr.Row(elem_id="emotion-modalities"):
        names = [str(modality) for modality in Modality]
        modalities = gr.CheckboxGroup(
            [(name.title(), name) for name in names],
            value=names,
            show_label=False,
            container=False,
            label="Senses",
            scale=6,
        )
        rerun_button = gr.Button("Read again", size="md", min_width=120, scale=0)
    controller.add_runner_menus(RunnerKind.speech_model)
    controller.add_model_card("emotion")

    controller.bind_analysis(
        _analyze_clip, [modalities, *panel.inputs], [rerun_button.click], accepts_audio_only=True
    )
    controller.bind_edit(erase_button.click, _erase_key_segments)
    controller.bind_edit(restore_button.click, _restore_segments)
    controller.bind_edit(video_player.segments_toggled, _toggle_segments)
    controller.bind_edit(video_player.person_selected, _select_person)
    controller.bind_comparison(compare_button, _export_comparison)
    controller.bind_export(_export_result)
    return controller


def _analyze_clip(
    job: JobContext,
    state: EmotionTabState,
    modalities: list[str],
    selection: ClipSelection,
    start: str,
    end: str,
) -> None:
    state.original = state.result = None
    state.person_name = ""
    clip = selection.load_clip(start, end)
    player.show_clip(clip, job)
    progress = job.start_stage("Reading faces, scene, voice and words")
    result = read_emotion(clip, senses=modalities, progress=progress, runtime=job.runtime)
    job.update_view(**_build_view(result, result, ""))
    state.original = state.result = result


def _select_person(state: EmotionTabState, event: gr.EventData) -> View | None:
    state.person_name = event.name
    return _update_erasures(state, lambda result: result.erased)


def _erase_key_segments(state: EmotionTabState, event: gr.EventData) -> View | None:
    def get_erased_indices(result: Emotion) -> frozenset[int]:
        segments = _get_reading(result, state.person_name).segments
        return result.erased | {segment.index for segment in segments if segment.key}

    return _update_erasures(state, get_erased_indices)


def _restore_segments(state: EmotionTabState, event: gr.EventData) -> View | None:
    return _update_erasures(state, lambda result: frozenset())


def _toggle_segments(state: EmotionTabState, event: gr.EventData) -> View | None:
    """Erase or restore the segments whose centre is between `event.start` and `event.end`."""

    def get_erased_indices(result: Emotion) -> frozenset[int]:
        indices = {
            index
            for index, segment in enumerate(result.segments)
            if event.start <= (segment.start + segment.end) / 2 <= event.end
        }
        return result.erased | indices if event.is_erased else result.erased - indices

    return _update_erasures(state, get_erased_indices)


def _update_erasures(
    state: EmotionTabState, get_erased_indices: Callable[[Emotion], frozenset[int]]
) -> View | None:
    if not (state.original and state.result):
        return None
    state.result = state.original.erase(get_erased_indices(state.result))
    return _build_view(state.result, state.original, state.person_name)


def _get_reading(result: Emotion, person_name: str) -> Emotion | PersonEmotion:
    return next((person for person in result.people if person.name == person_name), result)


def _build_view(result: Emotion, original: Emotion, person_name: str) -> View:
    reading = _get_reading(result, person_name)
    original_reading = _get_reading(original, person_name)
    card_indices = original_reading.select_highlights(MAX_CARD_COUNT) if len(original.segments) > 1 else []
    people = result.select_main_people()
    person_tracks = [_build_person_track(person) for person in people] if len(people) > 1 else []
    return {
        "status": reading.describe(),
        "is_error": False,
        "method_label": "CTEN",
        "prediction": _build_prediction(reading, original_reading),
        "people": [_build_person_entry(person, person is reading) for person in people],
        "tracks": [*person_tracks, *_build_tracks(reading, result.senses)],
        "segment_cards": [
            _build_card(result, segment) for segment in reading.segments if segment.index in card_indices
        ],
    }


def _build_person_entry(person: PersonEmotion, is_selected: bool) -> PersonEntry:
    faces = []
    for segment in person.segments:
        label = segment.label if segment.probabilities[segment.label] >= MIN_CAPTION_PROBABILITY else ""
        caption = ", ".join(filter(None, [label, "speaking" if segment.speaker else ""]))
        box = np.round(segment.faces[0], 3).tolist()
        faces.append([segment.start, segment.end, box, caption, EMOTION_COLORS.get(label, UNSURE_COLOR)])
    return {
        "name": person.name,
        "title": f"{person.name.capitalize()}: {person.label if person.confident else 'not sure'}",
        "color": EMOTION_COLORS[person.label] if person.confident else UNSURE_COLOR,
        "is_selected": is_selected,
        "faces": faces,
    }


def _build_person_track(person: PersonEmotion) -> Track:
    """Each bar has the color of the most probable label, and that probability as its height."""
    columns = person.build_plot_columns()
    bars = [
        (*span, _describe_column(row), True, round(float(row.max()), 3), EMOTION_COLORS[LABELS[row.argmax()]])
        for span, row in zip(pairwise(columns.edges.tolist()), columns.probabilities, strict=True)
        if row.any()
    ]
    return player.create_span_track(person.name.capitalize(), bars, is_playable=True)


def _describe_column(probabilities: np.ndarray) -> str:
    return (
        f"{LABELS[probabilities.argmax()]} {probabilities.max():.0%}"
        if probabilities.any()
        else "not in view"
    )


def _build_card(result: Emotion, segment: Segment) -> Card:
    card = player.create_card(
        (segment.start, segment.end),
        result.get_thumbnail(segment.index),
        format_time(segment.start),
        "Key" if segment.key else "Context",
        segment.label,
    )
    return card | {"is_key": segment.key, "is_erased": segment.erased}


def _build_prediction(result: EmotionReading, original: EmotionReading) -> Prediction:
    probabilities = result.displayed_probabilities
    previous_probabilities = original.displayed_probabilities if result.erased else {}
    notes = [
        f"{modality.title()} alone: {get_top_label(unimodal)} {max(unimodal.values()):.0%}"
        for modality, unimodal in result.alone.items()
    ]
    return {
        "title": result.label.title() if result.confident else "Not sure",
        "bars": [
            [label, EMOTION_COLORS[label], probabilities[label], previous_probabilities.get(label)]
            for label in LABELS
        ],
        "notes": notes if len(notes) > 1 else [],
    }


def _build_tracks(result: EmotionReading, modalities: tuple[Modality, ...]) -> list[Track]:
    columns = result.build_plot_columns()
    spans = [*pairwise(columns.edges.tolist())]

    def build_bar_track(label: str, tooltips: list[str], values: np.ndarray, height: int) -> Track:
        bars = zip(
            spans, tooltips, columns.is_key.tolist(), values.astype(float).round(3).tolist(), strict=True
        )
        track = player.create_span_track(
            label, [(*span, *fields) for span, *fields in bars], is_playable=True
        )
        return track | {"height": height}

    tracks = []
    for modality, attention in zip(Modality, columns.attention.T, strict=True):
        if modality in modalities:
            tooltips = [f"attention {value:.2f}" for value in attention]
            if modality is Modality.text:
                tooltips = [
                    f"{tooltip} {text}"
                    for tooltip, text in zip(tooltips, _list_column_texts(result, columns), strict=True)
                ]
            tracks.append(build_bar_track(modality.title(), tooltips, attention, ATTENTION_TRACK_PIXELS))
    tooltips = list(map(_describe_column, columns.probabilities))
    probability_track = build_bar_track("Emotion", tooltips, np.zeros(len(spans)), PROBABILITY_TRACK_PIXELS)
    times, curves = columns.compute_curves()
    probability_track["lines"] = [
        [EMOTION_COLORS[label], np.column_stack([times, curve]).round(3).tolist()]
        for label, curve in zip(LABELS, curves.T, strict=True)
    ]
    toggles = [(*span, "", erased) for span, erased in zip(spans, columns.is_erased.tolist(), strict=True)]
    return [*tracks, probability_track, player.create_span_track("Erase", toggles) | {"is_erasable": True}]


def _list_column_texts(result: EmotionReading, columns: SegmentColumns) -> list[str]:
    """Return the utterance of each column's first segment, in quotation marks."""
    texts = {segment.start: f"\u201c{segment.text}\u201d" for segment in result.segments if segment.text}
    return [texts.get(start, "") for start in columns.edges[:-1].tolist()]


def _export_result(job: JobContext, state: EmotionTabState, view_settings: ViewSettings) -> list[Path]:
    if not state.result:
        raise InputError("There is nothing to export yet; read a clip first.")
    job.start_stage("Drawing the figure")
    paths = state.result.save(session_files.create_output_directory())
    job.update_view(status=f"{state.result.describe()} The export is below.")
    return paths


def _export_comparison(
    job: JobContext, states: Sequence[EmotionTabState], captions: Sequence[str], view_settings: ViewSettings
) -> Path:
    results = [state.result for state in states if state.result]
    if len(results) < len(states):
        raise InputError("There is nothing to export yet; read a clip first.")
    return write_stacked_figures(session_files.create_output_directory(), results, captions)
