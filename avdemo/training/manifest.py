"""Dataset manifests in JSON Lines: one object per item, with paths relative to the manifest."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from avdemo.errors import InputError

MANIFEST_NAME = "manifest.jsonl"

type Split = Literal["train", "val", "test"]

SPLIT_PRECEDENCE: tuple[Split, ...] = ("train", "val", "test")
"""When rows assign one file to several splits, the last of these applies."""

_NUMBER_ADAPTER = TypeAdapter(FiniteFloat)
_TEXT_ADAPTER = TypeAdapter(str, config=ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True))
_BOXES_ADAPTER = TypeAdapter(list[tuple[float, float, float, float]])


def _normalize_split(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


class ManifestRow(BaseModel):
    """One line of a manifest. A null or blank value is equivalent to an absent key.

    The fields that all tasks share are validated when the row is read. Task-specific keys are kept in
    `extra_fields`, and are validated by the `get_*` method that reads them.
    """

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, str_strip_whitespace=True)

    file: str = ""
    label: str = ""
    split: Annotated[Split, BeforeValidator(_normalize_split)] = "train"
    weight: Annotated[FiniteFloat, Field(gt=0)] = 1.0
    speaker: str = ""
    group: str = ""
    _manifest_path: Path = PrivateAttr()
    _line_number: int = PrivateAttr()

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_values(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if value is not None and str(value).strip()}

    @classmethod
    def from_json_line(cls, line: str, manifest_path: Path, line_number: int) -> "ManifestRow":
        location = _format_location(manifest_path, line_number)
        try:
            values = {**json.loads(line)}
        except (ValueError, TypeError) as error:
            raise InputError(f"{location} is not a JSON object; write one object per line.") from error
        try:
            row = cls.model_validate(values)
        except ValidationError as error:
            detail = error.errors()[0]
            key = str(detail["loc"][0])
            raise InputError(f"{location} {_describe_invalid(key, values[key], detail['msg'])}.") from error
        row._manifest_path = manifest_path
        row._line_number = line_number
        return row

    @property
    def manifest_path(self) -> Path:
        return self._manifest_path

    @property
    def line_number(self) -> int:
        return self._line_number

    @property
    def extra_fields(self) -> dict[str, Any]:
        return self.model_extra or {}

    @property
    def licence(self) -> str:
        return self.get_text("licence", self.get_text("license", ""))

    def has_value(self, key: str) -> bool:
        return key in self.model_fields_set

    def make_error(self, predicate: str) -> InputError:
        """An error whose message is the row's location followed by `predicate`."""
        return InputError(f"{_format_location(self.manifest_path, self.line_number)} {predicate}.")

    def get_text(self, key: str, default: str | None = None) -> str:
        """The value of `key`, which is required unless `default` is given."""
        if default is not None and not self.has_value(key):
            return default
        return self._validate_value(key, _TEXT_ADAPTER)

    def get_path(self, key: str = "file") -> Path:
        return self.manifest_path.parent / self.get_text(key).replace("\\", "/")

    def get_number(self, key: str) -> float:
        return self._validate_value(key, _NUMBER_ADAPTER)

    def get_boxes(self, min_count: int = 1) -> list[tuple[float, float, float, float]]:
        """Bounding boxes as (left, top, right, bottom), in fractions of the frame size."""
        boxes = self._validate_value("boxes", _BOXES_ADAPTER)
        is_in_frame = all(
            0 <= left < right <= 1 and 0 <= top < bottom <= 1 for left, top, right, bottom in boxes
        )
        if len(boxes) < min_count or not is_in_frame:
            expected = f"expected {min_count} or more [left, top, right, bottom] in fractions of the frame"
            raise self.make_error(_describe_invalid("boxes", self.extra_fields["boxes"], expected))
        return boxes

    def _validate_value[Value](self, key: str, adapter: TypeAdapter[Value]) -> Value:
        if not self.has_value(key):
            raise self.make_error(f'has no "{key}"; add it')
        value = self.extra_fields[key] if key in self.extra_fields else getattr(self, key)
        try:
            return adapter.validate_python(value)
        except ValidationError as error:
            raise self.make_error(_describe_invalid(key, value, error.errors()[0]["msg"])) from error


def read_manifest(path: Path) -> list[ManifestRow]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise InputError(f"Cannot read the manifest {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8.") from error
    return [
        ManifestRow.from_json_line(line, path, line_number)
        for line_number, line in enumerate(lines, 1)
        if line.strip()
    ]


def read_manifests(directory: Path) -> list[ManifestRow]:
    """The rows of every manifest under `directory`, recursively."""
    return [row for path in sorted(directory.rglob(MANIFEST_NAME)) for row in read_manifest(path)]


def _format_location(manifest_path: Path, line_number: int) -> str:
    return f"Line {line_number} of {manifest_path}"


def _describe_invalid(key: str, value: object, reason: str) -> str:
    return f'has an invalid "{key}", {json.dumps(value)}: {reason[0].lower()}{reason[1:]}'
