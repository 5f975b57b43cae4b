"""The examples of assets/examples/examples.json. One with a `url` is listed once it has been downloaded."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from avdemo.settings import ASSETS
from avdemo.ui.example_downloads import download_example, get_download_path
from avdemo.ui.selection import ClipSelection

EXAMPLES_DIRECTORY = ASSETS / "examples"
EXAMPLE_RECORDS: list[dict[str, Any]] = json.loads(
    (EXAMPLES_DIRECTORY / "examples.json").read_text(encoding="utf-8")
)


class ExampleEntry(NamedTuple):
    title: str
    category: str
    selection: ClipSelection
    tab_names: tuple[str, ...] | None = None  # that it suits; None for all

    def suits_tab(self, tab_name: str) -> bool:
        return self.tab_names is None or tab_name in self.tab_names


def list_examples(include_missing: bool = False) -> list[ExampleEntry]:
    """With `include_missing`, an example keeps its index when it or another one is downloaded."""
    entries = [
        ExampleEntry(record["title"], record["kind"], _parse_record(record), tuple(record["tabs"]))
        for record in EXAMPLE_RECORDS
    ]
    return [entry for entry in entries if include_missing or entry.selection.path.exists()]


def list_local_clips(paths: Iterable[Path]) -> list[ExampleEntry]:
    return [ExampleEntry(path.stem, "your clip", ClipSelection(path.resolve())) for path in paths]


def download_examples() -> list[Path]:
    """Download those that are missing or damaged, and return the paths of all that there now are."""
    records = [record for record in EXAMPLE_RECORDS if "url" in record]
    for record in records:
        download_example(record)
    return [path for path in map(get_download_path, records) if path.exists()]


def get_default_selection(tab_name: str) -> ClipSelection:
    """Return the example that the tab shows until the user selects a clip: the first that `opens` it."""
    records = sorted(EXAMPLE_RECORDS, key=lambda record: tab_name not in record.get("opens", ()))
    return next(selection for selection in map(_parse_record, records) if selection.path.exists())


def _parse_record(record: dict[str, Any]) -> ClipSelection:
    path = get_download_path(record) if "url" in record else EXAMPLES_DIRECTORY / record["file"]
    extra_photos = tuple(EXAMPLES_DIRECTORY / name for name in record.get("more", ()))
    batch_paths = tuple(EXAMPLES_DIRECTORY / name for name in record.get("batch", ()))
    suggestions = record.get("suggestions", {})
    return ClipSelection(
        path,
        audio_path=EXAMPLES_DIRECTORY / record["audio"] if "audio" in record else None,
        note=record["note"],
        credit=record.get("credit", ""),
        prompt=record.get("prompt", ""),
        query=record.get("query", ""),
        suggestions=tuple((tab_name, text) for tab_name in suggestions for text in suggestions[tab_name]),
        extra_photos=extra_photos,
        batch_paths=(path, *extra_photos) if extra_photos else batch_paths,
    )
