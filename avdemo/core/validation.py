"""Validation of a public function's arguments against its annotations."""

import inspect
import math
import os
import reprlib
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from functools import cache, wraps
from numbers import Real
from types import NoneType, UnionType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

from pydantic_core import SchemaValidator, core_schema

from avdemo.errors import InputError

_SCALAR_VALIDATORS = {
    bool: SchemaValidator(core_schema.bool_schema()),
    int: SchemaValidator(core_schema.int_schema()),
    float: SchemaValidator(core_schema.float_schema()),
}
_TYPE_DESCRIPTIONS: dict[Any, str] = {
    bool: "True or False",
    int: "an integer",
    float: "a number",
    str: "a string",
    NoneType: "None",
    os.PathLike: "a path",
    Callable: "a function",
}
_CLASS_DESCRIPTIONS = {"Clip": "a Clip from avdemo.load", "Image": "a PIL image", "ndarray": "an array"}
_COLLECTION_TYPES = (Iterable, Sequence, list, tuple)


def validate_arguments[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function so that an argument of the wrong type raises InputError before any work starts.

    Unambiguous values are converted: None selects the parameter's default, "3" and 3.0 become 3 for an
    `int`, and any iterable becomes a list. The function itself checks ranges.
    """
    signature = inspect.signature(function)
    get_annotations = cache(lambda: get_type_hints(function))  # deferred, for forward references

    @wraps(function)
    def call_validated(*args: P.args, **kwargs: P.kwargs) -> R:
        bound_arguments = signature.bind(*args, **kwargs)
        for name, value in bound_arguments.arguments.items():
            parameter = signature.parameters[name]
            if value is None and parameter.default is not parameter.empty:
                bound_arguments.arguments[name] = parameter.default
            elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                bound_arguments.arguments[name] = validate_argument(
                    name, value, get_annotations().get(name, Any)
                )
        return function(*bound_arguments.args, **bound_arguments.kwargs)

    return call_validated


def validate_argument(name: str, value: Any, annotation: Any) -> Any:
    """Return `value` converted to the `annotation`, or raise InputError with the parameter's `name`."""
    try:
        return _convert_value(value, annotation)
    except ValueError:
        raise InputError(f"{name} must be {_describe_type(annotation)}, got {reprlib.repr(value)}.") from None


def _list_alternatives(annotation: Any) -> list[Any]:
    if isinstance(annotation, TypeAliasType):
        return _list_alternatives(annotation.__value__)
    if get_origin(annotation) in (Union, UnionType):
        return [member for argument in get_args(annotation) for member in _list_alternatives(argument)]
    return [annotation]


def _convert_value(value: Any, annotation: Any) -> Any:
    """Raise ValueError if no alternative of the annotation accepts the value."""
    alternatives = _list_alternatives(annotation)
    if type(value) is str and str in alternatives:
        return value
    for alternative in alternatives:
        try:
            return _convert_to_type(value, alternative)
        except ValueError:
            continue
    raise ValueError(value)


def _convert_to_type(value: Any, annotation: Any) -> Any:
    base_type = get_origin(annotation) or annotation
    if base_type is Literal:
        if value not in get_args(annotation):
            raise ValueError(value)
        return value
    if base_type is Any or not isinstance(base_type, type):
        return value
    if base_type in _SCALAR_VALIDATORS:
        if isinstance(value, Real) and math.isnan(value):
            raise ValueError(value)
        return _SCALAR_VALIDATORS[base_type].validate_python(value)
    if base_type in _COLLECTION_TYPES:
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):
            raise ValueError(value)
        item_type = next(iter(get_args(annotation)), Any)
        items = [_convert_value(item, item_type) for item in value]
        return tuple(items) if base_type is tuple else items
    if issubclass(base_type, Enum):
        return base_type(value)
    if not isinstance(value, base_type):
        raise ValueError(value)
    return value


def _describe_type(annotation: Any) -> str:
    descriptions = []
    for alternative in _list_alternatives(annotation):
        base_type = get_origin(alternative) or alternative
        if base_type is Literal:
            descriptions.append(f"one of {', '.join(map(repr, get_args(alternative)))}")
        elif base_type in _COLLECTION_TYPES:
            descriptions.append("a list of those" if _repeats_members(alternative, annotation) else "a list")
        elif base_type in _TYPE_DESCRIPTIONS:
            descriptions.append(_TYPE_DESCRIPTIONS[base_type])
        elif issubclass(base_type, Enum):
            descriptions.append(f"one of {', '.join(repr(member.value) for member in base_type)}")
        else:
            descriptions.append(_CLASS_DESCRIPTIONS.get(base_type.__name__, f"a {base_type.__name__}"))
    return " or ".join(descriptions)


def _repeats_members(collection_type: Any, annotation: Any) -> bool:
    """Whether the collection's item type is among the annotation's own alternatives."""
    item_type = next(iter(get_args(collection_type)), Any)
    return set(_list_alternatives(item_type)) <= set(_list_alternatives(annotation))
