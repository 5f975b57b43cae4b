"""The player's cards and timeline tracks for a `Moments` result."""

from collections import Counter
from dataclasses import replace

from avdemo.core.timecode import format_time
from avdemo.features.keyframes import KeyframeSequence
from avdemo.tasks.grounding.model import Method
from avdemo.tasks.grounding.moment import Modality, Moment
from avdemo.tasks.grounding.ranking import MomentGroup, group_moments
from avdemo.tasks.grounding.result import MODALITY_VERBS, Moments
from avdemo.ui import player
from avdemo.ui.view import Card, Track, View

METHOD_LABELS = {Method.eatr: "EaTR", Method.moment_detr: "Moment-DETR", Method.events: "Event scorer"}
MAX_SPEAKER_TRACKS = 6


def create_moments_view(
    result: Moments, keyframes: KeyframeSequence | None, chapter_tracks: list[Track], has_ranks: bool = True
) -> View:
    return {
        "result_cards": [card for _, card in list_scored_cards(result, keyframes, has_ranks)],
        "tracks": _create_tracks(result, has_ranks) + chapter_tracks,
        "status": summarize_moments(result),
        "interpretation": result.interpretation,
        "method_label": METHOD_LABELS[Method(result.method)] if Modality.picture in result.senses else "",
    }


def list_scored_cards(
    result: Moments, keyframes: KeyframeSequence | None, has_ranks: bool = False
) -> list[tuple[float, Card]]:
    """Return the score and the card of each group of moments, or else of each candidate."""
    entries = [
        (group, (f"#{rank} · " if has_ranks else "") + _describe_modalities(group))
        for rank, group in enumerate(group_moments(result.moments), 1)
    ]
    entries += [
        (MomentGroup((moment,)), f"No match · nearest {moment.sense}") for moment in result.candidates
    ]
    return [
        (group.moments[0].score, _create_card(result, keyframes, group, badge)) for group, badge in entries
    ]


def summarize_moments(result: Moments) -> str:
    """Return the description without the interpretation, which has its own line in the player."""
    return result.describe().replace(result.interpretation, "").strip()


def _create_card(result: Moments, keyframes: KeyframeSequence | None, group: MomentGroup, badge: str) -> Card:
    best = group.moments[0]
    start, end = group.span
    texts = dict.fromkeys(_format_text(moment) for moment in group.moments if moment.text)
    methods = dict.fromkeys(METHOD_LABELS[Method(moment.method)] for moment in group.moments if moment.method)
    return player.create_card(
        result.get_playback_span(replace(best, start=start, end=end)),
        keyframes.get_thumbnail(best.start, best.end) if keyframes else None,
        f"{format_time(start)} to {format_time(end)}",
        " · ".join([badge, f"{best.score:.2f}", *methods]),
        "; ".join(texts),
    )


def _describe_modalities(group: MomentGroup) -> str:
    modalities = {moment.sense for moment in group.moments}
    return ", ".join(MODALITY_VERBS[modality] for modality in Modality if modality in modalities).capitalize()


def _format_text(moment: Moment) -> str:
    return f"{moment.speaker.capitalize()}: {moment.text}" if moment.speaker else moment.text


def _create_tracks(result: Moments, has_ranks: bool) -> list[Track]:
    groups = group_moments(result.moments)
    tracks = []
    for modality in Modality:
        spans = [
            (*result.get_playback_span(moment), f"#{rank} {moment.text}" if has_ranks else moment.text, True)
            for rank, group in enumerate(groups, 1)
            for moment in group.moments
            if moment.sense is modality
        ]
        if spans:
            tracks.append(player.create_span_track(MODALITY_VERBS[modality].title(), spans, is_playable=True))
    line_counts = Counter(line.speaker for line in result.lines if line.speaker)
    for speaker, _ in line_counts.most_common(MAX_SPEAKER_TRACKS):
        spans = [(line.start, line.end, line.text, False) for line in result.lines if line.speaker == speaker]
        tracks.append(player.create_span_track(speaker.capitalize(), spans, is_playable=True))
    tracks.append(player.create_curve_track("Saliency", result.times, result.saliency))
    if result.anchors:
        tracks.append(player.create_span_track("Anchors", [(*span, "", False) for span in result.anchors]))
    return tracks
