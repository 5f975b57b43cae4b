"""Resolves a source's specification to its items: paths, manifest rows and conversions."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tools.datasets.archives import Archive
from tools.datasets.errors import SourceError
from tools.datasets.specification import Conversion, MetadataTable, Origin, RangeLookup, Source, ValueLookup

type Variables = dict[str, Any]


@dataclass(frozen=True)
class Item:
    source_path: str
    file_name: str
    row: dict[str, Any]
    conversion: Conversion


def resolve_items(source: Source, get_archive: Callable[[Origin], Archive]) -> list[Item]:
    """Return the items of `source`, in the order of `source.items`, or else sorted by path."""
    paths = get_archive(source.origin).list_paths()
    indices: dict[tuple[int, str], dict[str, Variables]] = {}
    items = []
    for variables in _select_paths(source, paths):
        row = {}
        if source.split is not None:
            split = source.split.get_split(expand_template(source.split.key, variables))
            if split is None:
                continue
            row["split"] = split
        for table_number, table in enumerate(source.tables):
            path = expand_template(table.path, variables)
            if (table_number, path) not in indices:
                indices[table_number, path] = _index_table(
                    table, path, get_archive(table.origin or source.origin)
                )
            index = indices[table_number, path]
            key = str(expand_template(table.key, variables))
            if key not in index:
                raise SourceError(f"{path} has no record whose {table.key_column} is {key!r}.")
            variables = index[key] | variables
        for name, lookup in source.lookups.items():
            variables[name] = _evaluate_lookup(lookup, variables)
        items.append(_build_item(source, variables, row))
    if not items:
        raise SourceError(f"No path matches the pattern {source.pattern!r} and the split rule.")
    return items


def expand_template(template: Any, variables: Variables) -> Any:
    """Expand the strings in `template`. A string that is a single field keeps the type of its variable."""
    if isinstance(template, dict):
        return {key: expand_template(value, variables) for key, value in template.items()}
    if isinstance(template, list):
        return [expand_template(value, variables) for value in template]
    if not isinstance(template, str):
        return template
    try:
        if match := re.fullmatch(r"\{(\w+)\}", template):
            return variables[match[1]]
        return template.format_map(variables)
    except KeyError as error:
        raise SourceError(f"The template {template!r} uses the undefined variable {error}.") from error


def _select_paths(source: Source, paths: list[str]) -> Iterator[Variables]:
    pattern = re.compile(source.pattern or ".*")
    if not source.items:
        yield from (
            {"path": match[0], **match.groupdict()} for match in map(pattern.fullmatch, paths) if match
        )
        return
    available_paths = set(paths)
    for values in source.items:
        variables = dict(zip(source.columns, values, strict=True))
        path = expand_template(source.path, variables)
        if path not in available_paths:
            raise SourceError(f"The pinned version has no file {path!r}.")
        if not (match := pattern.fullmatch(path)):
            raise SourceError(f"{path!r} does not match the pattern {source.pattern!r}.")
        yield variables | {"path": path, **match.groupdict()}


def _index_table(table: MetadataTable, path: str, archive: Archive) -> dict[str, Variables]:
    if path not in archive.list_paths():
        raise SourceError(f"The pinned version has no metadata file {path!r}.")
    text = dict(archive.read_files([path]))[path].decode("utf-8-sig", errors="replace")
    records: list[Variables]
    if table.pattern is not None:
        records = [match.groupdict() for match in re.finditer(table.pattern, text)]
    elif path.endswith(".jsonl"):
        records = [json.loads(line) for line in text.split("\n") if line.strip()]
    else:
        records = list(csv.DictReader(io.StringIO(text, newline=None)))
    for record in records:
        record.update({name: float(record[name]) for name in table.numeric_columns})
    return {str(record[table.key_column]).strip(): record for record in records}


def _evaluate_lookup(lookup: ValueLookup | RangeLookup, variables: Variables) -> str | int | float:
    key = expand_template(lookup.key, variables)
    if isinstance(lookup, RangeLookup):
        lower_bound, upper_bound = lookup.bounds
        return lookup.labels[(key >= lower_bound) + (key > upper_bound)]
    value = lookup.values.get(key, lookup.default)
    if value is None:
        raise SourceError(f"The lookup of {lookup.key} has no value for {key!r}, and no default.")
    return value


def _build_item(source: Source, variables: Variables, split_field: dict[str, Any]) -> Item:
    file_name = expand_template(source.file, variables)
    row = {
        "file": file_name,
        **expand_template(source.fields, variables | {"file": file_name}),
        **split_field,
        "licence": expand_template(source.licence, variables),
        "credit": source.credit,
        "source_repo": source.origin.name,
        "source_path": variables["path"],
    }
    conversion = Conversion.model_validate(expand_template(source.conversion, variables))
    return Item(variables["path"], file_name, {key: row[key] for key in row if row[key] != ""}, conversion)
