"""`avdemo train` and `avdemo evaluate`, for the trainers and evaluators of the registry."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from avdemo.cli.arguments import (
    AddCommand,
    add_option,
    format_option_help,
    name_flags_in_errors,
    read_option_values,
    read_runner_flags,
)
from avdemo.core.task_options import EvaluationOptions, TaskOptions, TrainingOptions
from avdemo.core.task_spec import EvaluatorSpec, TrainerSpec
from avdemo.errors import InputError
from avdemo.registry import EVALUATORS, TRAINERS

if TYPE_CHECKING:
    from avdemo.runtime import Runtime


def add_training_commands(add_command: AddCommand) -> None:
    parser = add_command("train", _run_train, "train a model on your own files; run it again to resume")
    parser.add_argument("method", choices=list(TRAINERS), help="the model to train")
    parser.add_argument(
        "data",
        nargs="+",
        type=Path,
        metavar="DATA",
        help="directories of videos or sounds, in the method's format (see docs/training.md)",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default="weights",
        metavar="DIR",
        help="where the weights are saved (default: %(default)s)",
    )
    _add_shared_options(parser, TrainingOptions, TRAINERS)

    parser = add_command("evaluate", _run_evaluate, "compute a task's metrics and their baselines")
    parser.add_argument("task", choices=list(EVALUATORS), help="the task to evaluate")
    optional_data_tasks = [name for name, evaluator in EVALUATORS.items() if not evaluator.requires_data]
    parser.add_argument(
        "data",
        nargs="?",
        type=Path,
        metavar="DATA",
        help=f"the data directory (see docs/training.md); optional for {', '.join(optional_data_tasks)}",
    )
    _add_shared_options(parser, EvaluationOptions, EVALUATORS)
    parser.add_argument("--json", action="store_true", help="print the report as JSON instead of Markdown")


def _add_shared_options(
    parser: ArgumentParser, options_type: type[TaskOptions], specs: Mapping[str, TrainerSpec | EvaluatorSpec]
) -> None:
    """The help of an option that only a minority of `specs` takes starts with their names."""
    for option in options_type.list_options():
        names = [name for name, spec in specs.items() if option.name in spec.options]
        prefix = f"{', '.join(names)}: " if 0 < len(names) < len(specs) / 2 else ""
        add_option(parser, option, help=prefix + format_option_help(option))


def _run_train(arguments: Namespace, runtime: "Runtime | None") -> int:
    trainer = TRAINERS[arguments.method]
    options = _parse_options(arguments, TrainingOptions, trainer.options)
    train = resolve_name(trainer.function)
    weights_path = train(*trainer.arguments, arguments.data, arguments.output, **options, runtime=runtime)
    print(f"Saved {weights_path}")
    return 0


def _run_evaluate(arguments: Namespace, runtime: "Runtime | None") -> int:
    evaluator = EVALUATORS[arguments.task]
    options = _parse_options(arguments, EvaluationOptions, evaluator.options)
    data_directory = arguments.data
    if data_directory is None and evaluator.requires_data:
        raise InputError(
            f"DATA is required: name its directory, as in `avdemo evaluate {evaluator.name} DATA`."
        )
    if data_directory is None and "weights" not in evaluator.options:
        data_directory = arguments.weights  # such an evaluator's data is a directory of trained models
    evaluate = partial(resolve_name(evaluator.function), data_directory, **options)
    if runner_names := read_runner_flags(arguments):
        from avdemo.runtime import resolve_runtime

        runner_report = evaluate(runtime=resolve_runtime(runtime).replace_models(**runner_names))
        report = evaluate(runtime=runtime).merge_report(runner_report, " + ".join(runner_names.values()))
    else:
        report = evaluate(runtime=runtime)
    print(report.to_json() if arguments.json else report.to_markdown(), end="")
    return 0


def _parse_options(
    arguments: Namespace, options_type: type[TaskOptions], names: Sequence[str]
) -> dict[str, Any]:
    """Validate every option, and return those of `names` that have a value."""
    values = read_option_values(arguments, options_type.list_options())
    with name_flags_in_errors(options_type.list_options()):
        keywords = options_type(**values).to_keywords()
    return {name: keywords[name] for name in names if name in keywords}
