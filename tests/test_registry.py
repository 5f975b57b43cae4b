import inspect
import re
import subprocess
import sys
from enum import Enum
from pkgutil import resolve_name
from typing import get_args, get_type_hints

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import avdemo
from avdemo.core.task_options import EvaluationOptions, TrainingOptions
from avdemo.errors import InputError
from avdemo.registry import EVALUATORS, TASKS, TRAINERS

REQUIRED_VALUES = {"moments": {"query": "a dog"}, "explore": {"game": "qbert"}, "play": {"game": "qbert"}}
UNDECLARED_PARAMETERS = {"clip", "clips", "progress", "runtime", "model", "on_round", "on_update"}
parametrize_tasks = pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)


def parse_options(name, **values):
    return TASKS[name].parse_options(REQUIRED_VALUES.get(name, {}) | values)


def test_importing_the_registry_loads_no_heavy_library():
    code = "import sys, avdemo.registry; print(*{'numpy', 'torch', 'av', 'gradio'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


@parametrize_tasks
def test_the_function_is_the_public_one(task):
    assert task.import_function() is getattr(avdemo, task.function_name)


@parametrize_tasks
def test_every_parameter_of_the_function_is_declared(task):
    parameter_names = set(inspect.signature(task.import_function()).parameters) - UNDECLARED_PARAMETERS
    assert {option.name for option in task.options_type.list_options()} == parameter_names


@parametrize_tasks
def test_default_options_equal_the_defaults_of_load_the_function_and_save(task):
    function = task.import_function()
    save = get_type_hints(function)["return"].save
    for target, options in zip([avdemo.load, function, save], parse_options(task.name), strict=True):
        parameters = inspect.signature(target).parameters
        for name, value in options.to_keywords().items():
            default = parameters[name].default
            if default is not inspect.Parameter.empty:
                assert value == (",".join(default) if isinstance(default, tuple) else default), name


@parametrize_tasks
def test_choices_equal_the_values_of_the_functions_enums(task):
    annotations = get_type_hints(task.import_function())
    enum_values = {
        name: set(member)
        for name, annotation in annotations.items()
        for member in get_args(annotation)
        if isinstance(member, type) and issubclass(member, Enum)
    }
    choices = {option.name: set(option.metadata.choices) for option in task.list_options()}
    assert {name: choices[name] for name in enum_values} == enum_values


@pytest.mark.parametrize("method", TRAINERS)
def test_a_trainer_accepts_its_declared_options(method):
    trainer = TRAINERS[method]
    signature = inspect.signature(resolve_name(trainer.function))
    bound = signature.bind(
        *trainer.arguments, "data", "output", **dict.fromkeys(trainer.options), runtime=None
    )
    assert set(trainer.options) <= set(bound.arguments)


@pytest.mark.parametrize("name", EVALUATORS)
def test_an_evaluator_accepts_its_declared_options(name):
    evaluator = EVALUATORS[name]
    parameters = inspect.signature(resolve_name(evaluator.function)).parameters
    assert {*evaluator.options, "runtime"} <= set(parameters)


@pytest.mark.parametrize(
    ("specs", "options_type"), [(TRAINERS, TrainingOptions), (EVALUATORS, EvaluationOptions)]
)
def test_every_option_of_a_trainer_or_evaluator_has_a_flag(specs, options_type):
    declared_names = {option.name for option in options_type.list_options()}
    assert {name for spec in specs.values() for name in spec.options} <= declared_names


def test_values_are_converted_and_routed_to_load_the_function_and_save():
    options = parse_options("foley", start="1:30", end="", engine="IM2WAV", seed=3.0, video="mix")
    assert options.load.to_keywords() == {"start": 90}
    assert options.run.to_keywords() == {
        "engine": "im2wav",
        "seed": 3,
        "guidance": 4,
        "temperature": 1,
        "low_only": False,
        "per_frame": True,
    }
    assert options.save.to_keywords() == {"video": "mix", "stems": False}


@pytest.mark.parametrize(
    ("name", "values", "expected_message"),
    [
        ("localize", {"method": "best"}, "method must be one of hear-the-flow, lvs, got 'best'"),
        ("localize", {"layers": "heat,fog"}, "layers must be a comma-separated list of heat"),
        ("localize", {"opacity": 1.4}, "opacity must be between 0 and 1, got 1.4"),
        ("localize", {"start": "soon"}, "start: soon is not a time"),
        ("localize", {"start": 2, "end": 1}, "end must be after start (2 s), got 1 s"),
        ("localize", {"audio_track": 0}, "audio_track must be at least 1, got 0"),
        ("localize", {"color": 1}, "localize has no option 'color'"),
        ("moments", {"query": None}, "query must be a string, got None"),
        ("moments", {"query": "a" * 201}, "query must have at most 200 characters, got 201"),
        ("emotion", {"senses": ""}, "senses must name"),
        ("match", {"offset": float("inf")}, "offset must be a finite number, got inf"),
        ("play", {"game": "chess boxing"}, "chess boxing"),
    ],
)
def test_an_invalid_value_is_refused_with_its_name_and_value(name, values, expected_message):
    with pytest.raises(InputError, match=re.escape(expected_message)):
        parse_options(name, **values)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from([option for task in TASKS.values() for option in task.list_endpoint_options()]),
    st.booleans() | st.integers() | st.floats() | st.text(max_size=20) | st.lists(st.integers(), max_size=2),
)
def test_any_json_value_gives_the_declared_type_or_an_error_that_names_the_option(option, value):
    try:
        parsed_value = option.parse_value(value)
    except InputError as error:
        assert option.name in str(error)
    else:
        assert isinstance(parsed_value, option.annotation)
