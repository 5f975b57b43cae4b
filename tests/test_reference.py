"""The generated pages of docs/reference/."""

import inspect
import re

import pytest

from avdemo import settings
from tools.generate_reference import ENVIRONMENT_VARIABLES, GENERATORS, REFERENCE_DIRECTORY, format_docstring

DOCSTRING = """Add two numbers.

Args:
    first: A number, such as
        1 | 2.
    second: Another: any.

Returns:
    The sum.

It never overflows."""


@pytest.mark.parametrize("file_name", GENERATORS)
def test_the_reference_page_is_current(file_name):
    page = (REFERENCE_DIRECTORY / file_name).read_text(encoding="utf-8")
    assert page == GENERATORS[file_name](), "Run python tools/generate_reference.py"


def test_every_environment_variable_of_the_settings_is_listed():
    assert set(re.findall(r'"(AVDEMO_\w+)"', inspect.getsource(settings))) <= set(ENVIRONMENT_VARIABLES)


def test_docstring_sections_become_tables_and_paragraphs():
    assert format_docstring(DOCSTRING) == [
        "Add two numbers.",
        "| Argument | Description |\n|---|---|\n"
        "| `first` | A number, such as 1 \\| 2. |\n| `second` | Another: any. |",
        "**Returns:** The sum.",
        "It never overflows.",
    ]
