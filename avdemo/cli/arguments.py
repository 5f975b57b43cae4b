"""Command-line arguments from declared options, and the checks that precede any work."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from avdemo.core.task_options import OptionSpec
from avdemo.core.timecode import parse_time
from avdemo.errors import InputError
from avdemo.runners import RunnerKind

if TYPE_CHECKING:
    from avdemo.runtime import Runtime

type CommandHandler = Callable[[Namespace, Runtime | None], int]
"""Runs a command, and returns its exit status."""

type AddCommand = Callable[[str, CommandHandler, str], ArgumentParser]
"""Adds a command with a name, a handler and a summary, and returns its parser."""


def add_option(parser: ArgumentParser, option: OptionSpec, **overrides: Any) -> None:
    """Add the option's flags. `overrides` replace the generated keywords of `add_argument`."""
    keywords = _build_switch_keywords(option) if option.value_type is bool else _build_value_keywords(option)
    parser.add_argument(*option.flags, dest=option.name, **keywords | overrides)


def format_option_help(option: OptionSpec) -> str:
    """Return the help text with the default, escaped for argparse."""
    text = option.metadata.help.replace("%", "%%")
    if option.value_type is bool:
        return f"do not {text}" if option.default is True else text
    if option.metadata.is_list:
        text += f": any of {', '.join(option.metadata.choices)}"
    return text if option.is_required or option.default is None else f"{text} (default: %(default)s)"


def read_option_values(arguments: Namespace, options: Sequence[OptionSpec]) -> dict[str, Any]:
    """Return the values by option name. A path that every input would fail on raises InputError."""
    values = {option.name: getattr(arguments, option.name, None) for option in options}
    for option in options:
        if option.value_type is Path and values[option.name] is not None:
            _check_path_option(option, values)
    return values


@contextmanager
def name_flags_in_errors(options: Iterable[OptionSpec]) -> Iterator[None]:
    """Within the block, replace the option name that starts an InputError's message with its flag."""
    flags = {option.name: option.flags[-1] for option in options}
    try:
        yield
    except InputError as error:
        message = re.sub(r"^\w+", lambda match: flags.get(match[0], match[0]), str(error))
        raise InputError(message) from error


def _build_switch_keywords(option: OptionSpec) -> dict[str, Any]:
    return {
        "action": "store_const",
        "const": option.default is not True,
        "default": option.default,
        "help": format_option_help(option),
    }


def _build_value_keywords(option: OptionSpec) -> dict[str, Any]:
    metadata = option.metadata
    return {
        "type": _select_converter(option),
        "default": None if option.is_required else option.default,
        "required": option.is_required,
        "choices": metadata.choices if metadata.choices and not metadata.is_list else None,
        "metavar": metadata.metavar or ("NAMES" if metadata.is_list else None),
        "help": format_option_help(option),
    }


def _select_converter(option: OptionSpec) -> Callable[[str], Any]:
    if option.metadata.is_time:
        return _parse_time_argument
    if option.is_weights_source:
        return _parse_weights_source
    if option.value_type is Path:
        return _parse_path
    return str.lower if option.metadata.choices else option.value_type


def _parse_time_argument(text: str) -> float | None:
    try:
        return parse_time(text)
    except InputError as error:
        raise ArgumentTypeError(str(error)) from error


def _parse_path(text: str) -> Path:
    """Return an absolute path, since a Ray worker has another working directory."""
    return Path(text).expanduser().absolute()


def _parse_weights_source(text: str) -> Path | str:
    path = _parse_path(text)
    return path if path.exists() else text


def _check_path_option(option: OptionSpec, values: Mapping[str, Any]) -> None:
    value = values[option.name]
    if option.name == "audio":
        _check_audio_file(value, values.get("audio_track"))
        return
    if Path(value).exists() or (isinstance(value, str) and _is_repository_name(value)):
        return
    if option.is_weights_source:
        expected = "a file, a directory or a Hub repository as owner/name"
    else:
        expected = "a directory" if option.metadata.metavar == "DIR" else "a file"
    raise InputError(f"{option.flags[-1]} must be {expected}, got {str(value)!r}, which does not exist.")


def _is_repository_name(text: str) -> bool:
    path = Path(text)
    return len(path.parts) == 2 and not path.parent.exists() and path.suffix != ".safetensors"


def _check_audio_file(path: Path, audio_track: int | None) -> None:
    from avdemo.media import PROBE_SECONDS, load

    try:
        load(path, end=PROBE_SECONDS, audio_track=audio_track).require_audio()
    except InputError as error:
        raise InputError(f"--audio {str(path)!r} cannot be used: {error}") from error


def read_runner_flags(arguments: Namespace) -> dict[str, str]:
    """Return the given --speech-model and --sound-model, by their fields of `Settings`."""
    return {str(kind): name for kind in RunnerKind if (name := getattr(arguments, kind, None))}
