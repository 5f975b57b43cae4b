"""Write the manifest on which the shipped sound-tagger was trained and scored.

    python -m tools.select_tagger_data data/{sounds,tagger-sounds,clips,emotion/acted-speech} -o tagger-data

It leaves out the recordings that are in assets/, and labels that may or may not belong to a class. It holds
out validation recordings, and splits the sounds of no class by label, so that those of val and test are new.
"""

import argparse
import csv
import json
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from avdemo.ontology.classes import normalize_label
from avdemo.settings import ASSETS
from avdemo.training.manifest import MANIFEST_NAME, ManifestRow, read_manifests
from avdemo.training.sound_dataset import CLASS_BY_LABEL

# The first words of labels whose sounds belong to no class. Model-labelled.
UNKNOWN_WORDS = """
alligator arcade badger balloon bat beaver beep boing bonk bounce boxshake branchsnap buzzer camel camera
cards caribou carlock cash chalk cogs cubes curtain deer dice doe fart ferret flamingo fuse gargle gasp
ghost giraffe heartbeat hippo hippopotamus icedrop jar keys kiss koala laser lemur lock magic match mouse
partyhorn penguin plasticbag pop prairedog puff rabbit raccoon record robot rubberduck scissors shears skid
slot sonar spin spray squirrel steam stir stork submarine switch toy turtle whip whoosh windmill yawn zipper
""".split()  # noqa: SIM905
SYNONYMS = {
    "hippopotamus": "hippo",
    "shears": "scissors",
    "doe": "deer",
    "caribou": "deer",
    "toy": "rubberduck",
}
UNKNOWN_SPLITS = ("train", "val", "test")
# The file names, without suffix, of the packaged sounds in assets/examples; see assets/CREDITS.md.
EXAMPLE_SOUNDS = {
    "gcompris": {"dog", "sheep", "horse", "cow"},
    "sonic": {"loop_breakbeat", "loop_amen_full", "guit_em9", "guit_e_fifths"},
}
EXAMPLE_LABELS = {"irish fiddle", "taiko drums"}
PACKAGE_WORDS = ("blanket", "gcompris", "lincity", "scratch", "sonic", "tuxpaint")
VALIDATION_MODULUS = 12  # one group in this many is held out
MIN_CLASS_SIZE = 20  # recordings, for a class to give some to validation
VIDEO_WEIGHT = 4  # a video's own audio is scarce, and most like what users bring
ACTED_SPEECH_STEP = 6


def list_asset_sounds() -> set[tuple[str, str]]:
    """Return the package word and file stem of each packaged recording in assets/."""
    recordings = json.loads((ASSETS / "sounds/recorded/recordings.json").read_text(encoding="utf-8"))
    with (ASSETS / "sampler-credits.csv").open(encoding="utf-8") as file:
        sources = [row["source"] for row in (*recordings, *csv.DictReader(file))]
    sounds = {(word, stem) for word, stems in EXAMPLE_SOUNDS.items() for stem in stems}
    return sounds | {_identify_sound(*source.split(": ", 1)) for source in sources if ": " in source}


def select_rows(rows: Sequence[ManifestRow]) -> Iterator[dict[str, Any]]:
    asset_sounds = list_asset_sounds()
    class_sizes = Counter(CLASS_BY_LABEL.get(normalize_label(row.label)) for row in rows)
    for row in rows:
        label = normalize_label(row.label)
        path = row.get_path().resolve()
        sound = _identify_sound(row.get_text("source_repo", ""), str(row.extra_fields.get("source_path")))
        if not label or (sound[0] and sound in asset_sounds) or label in EXAMPLE_LABELS:
            continue
        split: str = row.split
        group = row.group
        if path.parent.name == "acted-speech":
            if split != "train" or _hash_text(path.name) % ACTED_SPEECH_STEP:
                continue
            label = "speech"
        elif label in CLASS_BY_LABEL:
            # The clips of one ESC-50 recording share the second part of their names.
            key = path.name.split("-")[1] if path.parent.name == "esc50" else group or path.name
            is_validation = _hash_text(key) % VALIDATION_MODULUS == 0 and path.suffix != ".mp4"
            if split == "train" and is_validation and class_sizes[CLASS_BY_LABEL[label]] >= MIN_CLASS_SIZE:
                split = "val"
        elif (word := label.split()[0]) in UNKNOWN_WORDS:
            split = UNKNOWN_SPLITS[_hash_text(SYNONYMS.get(word, word)) % len(UNKNOWN_SPLITS)]
            label = f"{label} ({path.parent.name} {row.line_number})"  # unique, so it becomes no custom class
        else:
            continue
        weight = VIDEO_WEIGHT if path.suffix == ".mp4" else 1
        yield {"file": str(path), "label": label, "split": split, "group": group, "weight": weight}


def _identify_sound(package: str, path: str) -> tuple[str, str]:
    return next((word for word in PACKAGE_WORDS if word in package), ""), PurePosixPath(path).stem


def _hash_text(text: str) -> int:
    return zlib.crc32(text.encode())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data_directories", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    rows = [row for directory in arguments.data_directories for row in read_manifests(directory)]
    arguments.output.mkdir(parents=True, exist_ok=True)
    lines = [f"{json.dumps(row)}\n" for row in select_rows(rows)]
    (arguments.output / MANIFEST_NAME).write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
