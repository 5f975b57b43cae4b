"""Every public task function gives its recorded outputs, with the real encoders in float32."""

import json

import pytest

from tests.golden.cases import CASES, OUTPUTS_PATH

EXPECTED_OUTPUTS = json.loads(OUTPUTS_PATH.read_text())


def flatten_values(value, path=""):
    """Return the leaves of nested dicts and lists by their paths."""
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, item in items for name, leaf in flatten_values(item, f"{path}/{key}").items()}


@pytest.mark.parametrize("name", CASES)
def test_outputs_equal_the_recorded_ones(name, real_runtime):
    actual = flatten_values(CASES[name](runtime=real_runtime))
    expected = {
        path: pytest.approx(value, rel=5e-3, abs=2e-3) if isinstance(value, float) else value
        for path, value in flatten_values(EXPECTED_OUTPUTS[name]).items()
    }
    assert actual == expected
