"""The generated parser. released_arguments.json has the arguments of version 0.1.0, which may only grow."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from avdemo.cli import build_parser, main
from avdemo.registry import EVALUATORS, TRAINERS
from avdemo.training.report import EvaluationReport
from tools.generate_reference import get_subparsers

RELEASED_ARGUMENTS = json.loads(Path(__file__).with_name("released_arguments.json").read_text())
# The released parser had None for these, which selected the same default in the task function.
IMPLICIT_DEFAULTS = {
    ("foley", "--guidance"): 4,
    ("foley", "--temperature"): 1,
    ("cluster", "-k"): 0,
    ("cluster", "--method"): "cdc",
}
CHANGED_DEFAULTS = {("emotion", "--senses"): "picture,sound,speech"}  # the default is still every modality
EMPTY_REPORT = EvaluationReport(task="foley", split="val", sections=[])


def describe_arguments(parser):
    """Return the parser's arguments in the format of RELEASED_ARGUMENTS."""
    return {
        " ".join(action.option_strings) or action.dest: {
            "nargs": action.nargs,
            "required": bool(action.required and action.option_strings),
            "default": None if action.nargs == 0 else action.default,
            "choices": set(action.choices or []),
        }
        for action in parser._actions
    }


@pytest.fixture
def mock_function(monkeypatch):
    """The function of every trainer and evaluator."""
    function = Mock(return_value=EMPTY_REPORT)
    monkeypatch.setattr("avdemo.cli.training_commands.resolve_name", lambda name: function)
    return function


@pytest.mark.parametrize("command", RELEASED_ARGUMENTS)
def test_every_released_argument_keeps_its_flags_default_and_choices(command):
    arguments = describe_arguments(get_subparsers(build_parser())[command])
    for flags, released in RELEASED_ARGUMENTS[command].items():
        argument = arguments[flags]
        assert argument["nargs"] == released.get("nargs"), flags
        assert argument["required"] == released.get("required", False), flags
        released_default = released.get("default", IMPLICIT_DEFAULTS.get((command, flags)))
        assert argument["default"] == CHANGED_DEFAULTS.get((command, flags), released_default), flags
        assert argument["choices"] >= set(released.get("choices", [])), flags


def test_help_imports_no_heavy_library():
    script = (
        "import sys, avdemo.cli, contextlib\n"
        "with contextlib.suppress(SystemExit): avdemo.cli.main(['explore', '--help'])\n"
        "print(*{'torch', 'gradio', 'av', 'numpy'} & set(sys.modules), end='', file=sys.stderr)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert process.stderr == ""


@pytest.mark.parametrize("command", get_subparsers(build_parser()))
def test_every_command_has_help(command):
    assert f"usage: avdemo {command}" in get_subparsers(build_parser())[command].format_help()


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("localize clips -o file", "--output must be a directory, got 'file'"),
        ("localize clips -o file/out", "--output must be a directory, got 'file/out'"),
        ("localize clips --opacity 1.4", "--opacity must be between 0 and 1, got 1.4"),
        ("localize clips --start 5 --end 2", "--end must be after start (5 s), got 2 s"),
        ("localize clips --audio missing.wav", "missing.wav' cannot be used"),
        ("localize clips --weights missing.safetensors", "got 'missing.safetensors', which does not exist"),
        ("emotion clips --senses smell", "--senses must be a comma-separated list of picture, sound"),
        ("foley clips --library missing", "--library must be a directory"),
        ("match clips --offset nan", "--offset must be a number or None, got nan"),
        ("match clips --matrix --audio file", "--matrix compares each file's own sound"),
        ("sphere clips --rotation inf", "--rotation must be a finite number, got inf"),
        ("cluster clips -k 500", "-k must be between 0 and 200, got 500"),
        ("explore qbert --seeds 0", "--seeds must be at least 1, got 0"),
        ("explore qbert --reward she,fun", "--reward must be one of she, icm, random, got 'fun'"),
        ("train lvs clips --steps 0", "--steps must be at least 1, got 0"),
        ("evaluate foley", "DATA is required"),
        ("serve --port 70000", "--port must be between 0 and 65535, got 70000"),
    ],
)
def test_an_invalid_option_is_refused_before_any_work(
    tmp_path, monkeypatch, capsys, command_line, expected_message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    assert main(command_line.split()) == 1
    assert expected_message in capsys.readouterr().err
    assert not (tmp_path / "results").exists()


def test_train_passes_only_the_options_that_the_trainer_declares(monkeypatch, mock_function):
    trainer = replace(TRAINERS["lvs"], options=("steps", "seed", "projection"), arguments=("lvs",))
    monkeypatch.setitem(TRAINERS, "lvs", trainer)
    runtime = object()
    assert main(["train", "lvs", "first", "second", "--steps", "3", "--afresh"], runtime) == 0
    mock_function.assert_called_once_with(
        "lvs", [Path("first"), Path("second")], Path("weights"), steps=3, seed=0, runtime=runtime
    )


def test_evaluate_prints_markdown_or_json(mock_function, capsys):
    assert main(["evaluate", "foley", "data", "--split", "val"]) == 0
    mock_function.assert_called_once_with(Path("data"), split="val", runtime=None)
    assert capsys.readouterr().out == EMPTY_REPORT.to_markdown()
    assert main(["evaluate", "foley", "data", "--json"]) == 0
    assert EvaluationReport.model_validate_json(capsys.readouterr().out) == EMPTY_REPORT


def test_an_evaluator_of_trained_runs_accepts_them_as_weights(tmp_path, monkeypatch, mock_function):
    monkeypatch.setitem(EVALUATORS, "curiosity", replace(EVALUATORS["curiosity"], options=()))
    assert main(["evaluate", "curiosity", "--weights", str(tmp_path)]) == 0
    mock_function.assert_called_once_with(tmp_path, runtime=None)
