import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo import InputError
from avdemo.training.manifest import ManifestRow, read_manifest

JSON_VALUES = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists)


def parse_row(**values):
    return ManifestRow.from_json_line(json.dumps(values), Path("manifest.jsonl"), 1)


@pytest.mark.parametrize(
    ("line", "read_value", "cause"),
    [
        ("file,label", None, "not a JSON object"),
        ("[1]", None, "not a JSON object"),
        ('{"split": "testing"}', None, "\"testing\".*'train', 'val' or 'test'"),
        ('{"weight": -1}', None, '"weight", -1.*greater than 0'),
        ('{"weight": "heavy"}', None, '"weight", "heavy"'),
        ("{}", lambda row: row.get_path(), 'no "file"'),
        ('{"boxes": [[10, 20, 200, 100]]}', lambda row: row.get_boxes(), "fractions of the frame"),
        ('{"time": "soon"}', lambda row: row.get_number("time"), '"time", "soon"'),
    ],
)
def test_invalid_row_error_names_the_line_and_cause(tmp_path, line, read_value, cause):
    (tmp_path / "manifest.jsonl").write_text(f"\n{line}")
    with pytest.raises(InputError, match=f"Line 2 .*{cause}"):
        read_value(read_manifest(tmp_path / "manifest.jsonl")[0])


@pytest.mark.parametrize("key", ["weight", "valence", "split", "label", "speaker"])
@pytest.mark.parametrize("value", [None, " "])
def test_null_or_blank_value_equals_an_absent_key(key, value):
    row = parse_row(**{key: value})
    assert row == parse_row()
    assert not row.has_value(key)


@given(st.sampled_from([*ManifestRow.model_fields, "url", "boxes"]), JSON_VALUES)
def test_any_value_is_parsed_or_raises_input_error(key, value):
    try:
        assert isinstance(parse_row(**{key: value}).get_text(key, ""), str)
    except InputError as error:
        assert key in str(error)
