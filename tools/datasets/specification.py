"""The schema of `sources/*.toml`. Each file specifies one dataset: one directory with one manifest.

A template is a `str.format` string over an item's variables. The variables are `path`, the named groups of
`pattern`, the `columns` of `items`, the columns of joined `tables`, and the results of `lookups`.
"""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from tools.datasets.errors import SourceError

SOURCES_DIRECTORY = Path(__file__).parent / "sources"

type Split = Literal["train", "val", "test"]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class GitOrigin(_Section):
    """A GitHub repository, as "owner/name", at one commit."""

    repository: Annotated[str, Field(pattern=r"^[\w-]+/[\w.-]+$")]
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]

    @property
    def name(self) -> str:
        return self.repository


class DebianOrigin(_Section):
    """One version of an architecture-independent Debian package."""

    package: str
    version: str

    @property
    def name(self) -> str:
        return f"debian:{self.package}"


type Origin = GitOrigin | DebianOrigin


class MetadataTable(_Section):
    """A CSV or JSON Lines file whose records are joined to the items where `key_column` equals `key`."""

    origin: GitOrigin | None = None  # None is the origin of the source
    path: str  # a template
    key_column: str
    key: str  # a template
    pattern: str | None = None  # for any other format: each match is a record of its named groups
    numeric_columns: list[str] = []


class ValueLookup(_Section):
    """Maps the template `key` to a value."""

    key: str
    values: dict[str, str | int | float]
    default: str | int | float | None = None


class RangeLookup(_Section):
    """Maps the numeric template `key` to `labels`: below, within, or above the closed interval `bounds`."""

    key: str
    bounds: tuple[float, float]
    labels: tuple[str, str, str]


class SplitRule(_Section):
    """Assigns an item to the split that lists its template `key`. With no `default`, others are excluded."""

    key: str = "{path}"
    train: frozenset[str] = frozenset()
    val: frozenset[str] = frozenset()
    test: frozenset[str] = frozenset()
    default: Split | None = None

    @model_validator(mode="after")
    def _check_disjoint(self) -> Self:
        if duplicates := (self.train & self.val) | (self.train & self.test) | (self.val & self.test):
            raise ValueError(f"keys {sorted(duplicates)} are in more than one split")
        return self

    def get_split(self, key: str) -> Split | None:
        splits: Mapping[Split, frozenset[str]] = {"train": self.train, "val": self.val, "test": self.test}
        return next((split for split, keys in splits.items() if key in keys), self.default)


class Conversion(_Section):
    """How a source file becomes an output file. Times are in seconds and sizes in pixels."""

    method: Literal["copy", "audio", "video", "image", "tone_map", "filter_queries", "texts"] = "copy"
    start: float = 0.0
    duration: float | None = None  # an upper limit
    sample_rate: int = 48000
    peak: float | None = None  # the amplitude to normalize audio to; None keeps the level
    short_side: int | None = None
    max_long_side: int | None = None
    max_frame_rate: int | None = None
    excluded_videos: frozenset[str] = frozenset()  # the "vid" values that "filter_queries" removes
    # "texts" writes a manifest with a row for each match of `text_pattern`, which has the groups "text" and
    # "key". The row has the `fields_by_key` of that key; a match with another key is skipped.
    text_pattern: str = ""
    fields_by_key: dict[str, dict[str, str | float]] = {}


class Source(_Section):
    """Files of one origin: those in `items` if given, and otherwise all that match `pattern`."""

    origin: Origin
    licence: str  # a template
    credit: str
    path: str = "{path}"  # a template that expands a row of `items` to its path in the origin
    pattern: str | None = None
    columns: list[str] = []
    items: list[list[Any]] = []
    tables: list[MetadataTable] = []
    lookups: dict[str, ValueLookup | RangeLookup] = {}
    split: SplitRule | None = None
    file: str  # a template for the output file name
    fields: dict[str, Any] = {}  # templates for the manifest row
    conversion: dict[str, Any] = {}  # templates for the fields of `Conversion`
    in_manifest: bool = True  # False for files that the rows of another source refer to

    @model_validator(mode="after")
    def _check_items(self) -> Self:
        if not self.items and self.pattern is None:
            raise ValueError("a source needs items or a pattern")
        for item in self.items:
            if len(item) != len(self.columns):
                raise ValueError(f"item {item} does not match columns {self.columns}")
        return self


class Dataset(_Section):
    directory: str  # relative to the output directory
    sources: list[Source]


def read_datasets(sources_directory: Path) -> dict[str, Dataset]:
    """Return the datasets by name, which is the stem of their TOML file."""
    datasets = {}
    for path in sorted(sources_directory.glob("*.toml")):
        try:
            datasets[path.stem] = Dataset.model_validate(tomllib.loads(path.read_text(encoding="utf-8")))
        except (tomllib.TOMLDecodeError, ValidationError) as error:
            raise SourceError(f"{path} is not a valid dataset specification: {error}") from error
    return datasets
