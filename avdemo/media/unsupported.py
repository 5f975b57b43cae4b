"""Recognizing valid media formats that avdemo cannot decode, so that they are not reported as damaged."""

import re
from pathlib import Path

from avdemo.errors import InputError
from avdemo.media.files import translate_read_errors

HEADER_BYTES = 1024

# The replacement to suggest, then each format's name and a regular expression for the start of its files.
_SIGNATURES = {
    "JPEG or PNG": {
        "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
        "JPEG XR": rb"II\xbc[\0\x01]",
        "Camera raw": rb"....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\0|II\*\0....CR\x02|FOVb",
        "Photoshop": rb"8BPS\0",
        "GIMP XCF": rb"gimp xcf ",
        "OpenEXR": rb"v/1\x01",
        "Radiance HDR": rb"#\?(RADIANCE|RGBE)",
        "DPX": rb"SDPX|XPDS",
        "QOI": rb"qoif",
        "DirectDraw Surface": rb"DDS \x7c",
        "Windows icon": rb"\0\0\x01\0[\x01-\x20]\0",
        "SVG": rb"(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*<svg[\s>]",
    },
    "WAV or FLAC": {
        "MIDI": rb"MThd\0\0\0\x06",
        "DSD audio": rb"DSD \x1c\0|FRM8",
        "Musepack": rb"MPCK|MP\+[\x07\x17]",
        "TAK": rb"tBaK",
    },
    "H.264 MP4": {
        "Flash SWF": rb"[FCZ]WS[\x01-\x32]",
        "REDCODE RAW": rb"....RED[12]",
        "Bink": rb"BIK[b-k]|KB2[a-n]",
    },
}


def reject_unsupported_format(path: Path) -> None:
    """Raise InputError with the format's name if the file at `path` has a known unsupported signature."""
    with translate_read_errors(path), path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    for replacement, signatures in _SIGNATURES.items():
        for format_name, signature in signatures.items():
            if re.match(signature, header, re.DOTALL):
                raise InputError(f"{format_name} is not supported; export {path.name} as {replacement}.")
