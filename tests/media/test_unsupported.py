import pytest

from avdemo.errors import DamagedFileError, InputError
from avdemo.media import load


@pytest.mark.parametrize(
    ("header", "format_name"),
    [
        (b"\xff\x0a\xfa\x7f", "JPEG XL"),
        (b"\0\0\0\x0cJXL \r\n\x87\n", "JPEG XL"),
        (b"8BPS\0\x01", "Photoshop"),
        (b"v/1\x01\x02\0\0\0", "OpenEXR"),
        (b"FUJIFILMCCD-RAW 0201", "Camera raw"),
        (b'<?xml version="1.0"?>\n<!-- icon -->\n<svg xmlns="http://www.w3.org/2000/svg">', "SVG"),
        (b"MThd\0\0\0\x06", "MIDI"),
    ],
)
def test_an_unsupported_format_is_named(tmp_path, header, format_name):
    (tmp_path / "a.jpg").write_bytes(header + bytes(200))
    with pytest.raises(InputError, match=rf"^{format_name} is not supported; export a\.jpg as") as error_info:
        load(tmp_path / "a.jpg")
    assert not isinstance(error_info.value, DamagedFileError)
