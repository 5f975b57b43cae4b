"""The declaration of a task, from which its interfaces are generated. Imports no NumPy or torch.

Functions are named as "module:name" and imported on first use.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple

from avdemo.core.task_command import TaskCommand
from avdemo.core.task_options import ClipOptions, OptionSpec, TaskOptions
from avdemo.errors import InputError

type MediaType = Literal["video", "photo", "sound"]


class InputMode(StrEnum):
    CLIP = auto()  # one call for each clip
    CLIP_SET = auto()  # one call for all the files; the function skips those that it cannot use
    NONE = auto()


class ParsedOptions(NamedTuple):
    """The validated options of `load`, of the task function and of the result's `save`."""

    load: TaskOptions
    run: TaskOptions
    save: TaskOptions


@dataclass(frozen=True)
class TrainerSpec:
    """A method of `avdemo train`.

    It calls `function(*arguments, data_directories, output_directory, **options, runtime=runtime)`, which
    returns the path of the weights. `options` names fields of TrainingOptions.
    """

    function: str
    options: tuple[str, ...] = ("steps", "seed")
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class EvaluatorSpec:
    """A task of `avdemo evaluate`.

    It calls `function(data_directory, **options, runtime=runtime)`, which returns an EvaluationReport.
    `options` names fields of EvaluationOptions.
    """

    name: str
    function: str
    options: tuple[str, ...] = ("split", "weights", "projection")
    requires_data: bool = True


@dataclass(frozen=True)
class BenchmarkSpec:
    """The case that `avdemo bench` times."""

    example: str = "bunny"  # the example from which the videos of each size are made
    options: Mapping[str, str] = field(default_factory=dict)
    argument: str | None = None  # the command's positional argument, for a task without clips
    command_flags: tuple[str, ...] = ()
    has_tab: bool = True


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """A task function with its options. It yields a command, an endpoint and a benchmark case."""

    name: str  # of the endpoint, and of the command unless `parent_command` is set
    summary: str
    function: str
    options_type: type[TaskOptions]
    save_options_type: type[TaskOptions] = TaskOptions
    load_options_type: type[TaskOptions] = ClipOptions
    input_mode: InputMode = InputMode.CLIP
    input_help: str = ""
    media_types: tuple[MediaType, ...] = ()  # that a command takes from a directory
    photo_options: tuple[str, ...] = ()  # with any of these set, it takes photos too
    parent_command: str | None = None  # the task runs as `avdemo PARENT --NAME`
    command: str | None = None  # a TaskCommand subclass, if the generated command needs hooks
    # The published order of positional endpoint arguments after the clip. Unlisted options follow them.
    endpoint_order: tuple[str, ...] = ()
    trainers: Mapping[str, TrainerSpec] = field(default_factory=dict)
    evaluator: EvaluatorSpec | None = None
    benchmark: BenchmarkSpec | None = None

    @property
    def function_name(self) -> str:
        return self.function.partition(":")[2]

    def import_function(self) -> Callable[..., Any]:
        return resolve_name(self.function)

    def import_command_type(self) -> type[TaskCommand]:
        return resolve_name(self.command) if self.command else TaskCommand

    def list_options(self) -> list[OptionSpec]:
        return [
            option for options_type in self._get_options_types() for option in options_type.list_options()
        ]

    def list_endpoint_options(self) -> list[OptionSpec]:
        """Return the options that are not `local_only`, in the order of the endpoint's parameters."""
        options = {option.name: option for option in self.list_options() if not option.metadata.local_only}
        return [options[name] for name in dict.fromkeys([*self.endpoint_order, *options])]

    def parse_options(self, values: Mapping[str, Any]) -> ParsedOptions:
        """Validate `values` by option name. A value that is missing or None selects the default."""
        names = [option.name for option in self.list_options()]
        for name in values:
            if name not in names:
                raise InputError(f"{self.name} has no option {name!r}; its options are {', '.join(names)}.")
        return ParsedOptions._make(
            options_type(**{option.name: values.get(option.name) for option in options_type.list_options()})
            for options_type in self._get_options_types()
        )

    def _get_options_types(self) -> list[type[TaskOptions]]:
        return [self.load_options_type, self.options_type, self.save_options_type]
