"""The HTML of the clip panel: the card that describes the selection, and the example buttons."""

import html
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from avdemo.core.timecode import format_time
from avdemo.errors import InputError
from avdemo.features.base import FeatureKey
from avdemo.features.store import FeatureStore
from avdemo.media import AudioTrackInfo, Clip, MediaType, compute_content_id, encode_jpeg, fit
from avdemo.ui.examples import ExampleEntry
from avdemo.ui.player import publish_image
from avdemo.ui.selection import ClipSelection

THUMBNAIL_SIDE = 280


def render_card(selection_name: str, suggestions: Sequence[str] = (), **paragraphs: str) -> str:
    """Render each paragraph with its keyword as the class. `session.js` reads `selection_name`."""
    content = "".join(
        f'<p class="{css_class}">{html.escape(text)}</p>' for css_class, text in paragraphs.items() if text
    )
    if suggestions:
        buttons = "".join(f"<button>{html.escape(text)}</button>" for text in suggestions)
        content += f'<p class="suggestions">Try {buttons}</p>'
    return f'<div aria-live="polite" data-selection-name="{html.escape(selection_name)}">{content}</div>'


def describe_selection(selection: ClipSelection, clip: Clip) -> str:
    if clip.has_frames:
        metadata = [
            f"{clip.width} x {clip.height}",
            f"{clip.fps:.4g} fps" if clip.media_type is MediaType.video else "photo",
        ]
    else:
        metadata = ["sound"]
    if clip.source_duration:
        metadata.append(format_time(clip.source_duration))
    if selection.audio_path:
        metadata.append(f"sound from {selection.audio_path.name}")
    elif not clip.has_audio:
        metadata.append("no sound")
    if selection.extra_photos:
        metadata.append(f"first of {len(selection.extra_photos) + 1} photos, which Foley joins")
    elif selection.batch_paths:
        metadata.append(f"one of {len(selection.batch_paths)} files, for Match and Cluster")
    return " · ".join(metadata)


def format_track_label(track: AudioTrackInfo) -> str:
    channels = "1 channel" if track.channel_count == 1 else f"{track.channel_count} channels"
    return f"{track.number}: {', '.join(filter(None, (track.title, track.language, channels)))}"


def render_example_buttons(examples: list[ExampleEntry], tab_name: str, store: FeatureStore) -> str:
    """Render those that suit the tab, and then the others, collapsed. One without its file is omitted."""
    suitable_buttons: list[str] = []
    other_buttons: list[str] = []
    for index, example in enumerate(examples):
        if example.selection.path.exists():
            buttons = suitable_buttons if example.suits_tab(tab_name) else other_buttons
            buttons.append(_render_example_button(index, example, store))
    others = (
        f"<details><summary>Examples for other tabs</summary><div>{''.join(other_buttons)}</div></details>"
    )
    return f"<h2>Examples</h2><div>{''.join(suitable_buttons)}</div>{others}"


def _render_example_button(index: int, example: ExampleEntry, store: FeatureStore) -> str:
    path = example.selection.path
    key = FeatureKey("example-thumbnail", 1, (), (compute_content_id(path), THUMBNAIL_SIDE))
    thumbnail = store.get_or_compute_array(key, partial(_create_thumbnail, path))
    # The URL is relative, since the app may be mounted under a path.
    image = f'<img alt="" src=".{publish_image(thumbnail.tobytes())}">' if len(thumbnail) else "<i></i>"
    return (
        f'<button data-index="{index}" data-name="{html.escape(path.name)}" '
        f'title="{html.escape(example.selection.note)}">{image}'
        f"<span>{html.escape(example.title)}</span><small>{example.category}</small></button>"
    )


def _create_thumbnail(path: Path) -> np.ndarray:
    """Return the bytes of a JPEG file, or an empty array if the file has no frame that can be decoded."""
    try:
        clip = ClipSelection(path).probe_clip()
        frame = next(clip.frames(size=fit(clip.width, clip.height, THUMBNAIL_SIDE)))
    except InputError:
        return np.empty(0, np.uint8)
    return np.frombuffer(encode_jpeg(frame.pixels), np.uint8)
