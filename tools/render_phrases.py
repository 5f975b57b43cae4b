"""Compose short passages for each instrument and render them with the FluidR3 sound font.

    python tools/render_phrases.py library assets/sounds/played
    python tools/render_phrases.py training data/phrases

Needs fluidsynth, ffmpeg and Debian's fluid-soundfont-gm. The two sets share no passage.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

SOUND_FONT_PATH = "/usr/share/sounds/sf2/FluidR3_GM.sf2"
CREDIT = {"author": "Frank Wen", "licence": "MIT", "source": "Debian fluid-soundfont-gm: FluidR3_GM.sf2"}
TICKS_PER_BEAT = 96
PASSAGE_BEATS = 17  # four bars, and one beat of decay
PERCUSSION_CHANNEL = 9
TRAINING_PASSAGE_COUNT = 8  # for each instrument
LIBRARY_PERCUSSION_PASSAGE_COUNT = 2
MAJOR_SCALE_SEMITONES = (0, 2, 4, 5, 7, 9, 11)
CHORD_PROGRESSIONS = ((0, 3, 4, 0), (0, 5, 4, 0), (5, 3, 4, 0), (0, 1, 4, 0), (3, 0, 4, 0))
BAR_RHYTHMS = (
    (1, 1, 2),
    (1, 0.5, 0.5, 1, 1),
    (1.5, 0.5, 1, 1),
    (0.5, 0.5, 1, 2),
    (2, 1, 1),
    (1, 1, 0.5, 0.5, 1),
)

# The General MIDI programs, the MIDI pitch of the tonic, and the parts that the instrument plays.
PITCHED_INSTRUMENTS = {
    "piano": ((0,), 60, "melody arpeggio"),
    "organ": ((19,), 60, "melody chords"),
    "accordion": ((21, 23), 60, "melody strumming"),
    "harmonica": ((22,), 60, "melody"),
    "acoustic guitar": ((25, 24), 48, "strumming"),
    "electric guitar": ((27, 29), 48, "melody strumming"),
    "ukulele": ((24,), 60, "strumming"),
    "banjo": ((105,), 60, "arpeggio"),
    "sitar": ((104,), 48, "melody"),
    "harp": ((46,), 60, "arpeggio"),
    "bass guitar": ((33, 34), 36, "melody"),
    "double bass": ((32, 43), 36, "melody"),
    "violin": ((40,), 67, "melody"),
    "cello": ((42,), 43, "melody"),
    "trumpet": ((56,), 60, "melody"),
    "trombone": ((57,), 48, "melody"),
    "tuba": ((58,), 36, "melody"),
    "french horn": ((60,), 53, "melody"),
    "saxophone": ((65, 66), 55, "melody"),
    "clarinet": ((71,), 60, "melody"),
    "oboe": ((68,), 65, "melody"),
    "flute": ((73,), 72, "melody"),
    "bagpipes": ((109,), 67, "melody drone"),
    "xylophone": ((13, 12), 72, "melody"),
    "steel drums": ((114,), 60, "melody"),
    "orchestra": ((48,), 60, "melody chords"),
    "choir": ((52,), 60, "chords"),
}
# The General MIDI keys of the low, middle and high drum.
PERCUSSION_INSTRUMENTS = {"drums": (36, 38, 42), "hand drums": (64, 61, 60), "tambourine": (54, 54, 54)}


class Note(NamedTuple):
    start_beat: float
    duration_beats: float
    pitch: int
    velocity: int


def compose_pitched_passage(tonic: int, parts: str, rng: np.random.Generator) -> Iterator[Note]:
    """Yield four bars that resolve to the tonic."""

    def get_pitch(degree: int) -> int:
        return tonic + 12 * (degree // 7) + MAJOR_SCALE_SEMITONES[degree % 7]

    def choose_rhythm() -> tuple[float, ...]:
        return BAR_RHYTHMS[rng.integers(len(BAR_RHYTHMS))]

    melody_degree = 2
    motif_rhythm = choose_rhythm()
    progression = CHORD_PROGRESSIONS[rng.integers(len(CHORD_PROGRESSIONS))]
    for bar_index, root in enumerate(progression):
        bar_start = 4.0 * bar_index
        is_last_bar = bar_index == len(progression) - 1
        chord = [root, root + 2, root + 4, root + 7]
        if "melody" in parts:
            rhythm = choose_rhythm() if bar_index == 1 else motif_rhythm
            if is_last_bar:
                rhythm = (1, 3)
            for beat, duration in zip(np.cumsum([0, *rhythm]), rhythm, strict=False):
                melody_degree = int(np.clip(melody_degree + rng.choice([-2, -1, -1, 1, 1, 2]), 0, 8))
                if beat % 2 == 0 or duration > 1:  # a strong beat takes the nearest note of the chord
                    chord_degrees = np.array(chord) % 7
                    melody_degree = int(chord_degrees[np.abs(chord_degrees - melody_degree).argmin()])
                pitch = tonic if duration == 3 else get_pitch(melody_degree)
                yield Note(bar_start + beat, duration * 0.96, pitch, 96)
        if "chords" in parts:
            yield from (Note(bar_start, 4, get_pitch(degree - 7), 68) for degree in chord)
        if "drone" in parts:
            yield Note(bar_start, 4, tonic - 12, 70)
        if "arpeggio" in parts:
            for step, chord_index in enumerate((0, 1, 2, 3) if is_last_bar else (0, 2, 3, 2, 1, 2, 3, 2)):
                yield Note(bar_start + step / 2, 1.5, get_pitch(chord[chord_index] - 7), 70)
        if "strumming" in parts:
            strokes = [(0, 3.0)] if is_last_bar else [(0, 0.95), (1, 0.5), (1.5, 0.95), (2.5, 0.5), (3, 0.95)]
            for beat, duration in strokes:
                is_upstroke = beat % 1 != 0
                velocity = 62 if is_upstroke else 76
                for string_index, degree in enumerate(chord[::-1] if is_upstroke else chord):
                    yield Note(bar_start + beat + string_index * 0.025, duration, get_pitch(degree), velocity)


def compose_percussion_passage(keys: tuple[int, int, int], rng: np.random.Generator) -> Iterator[Note]:
    """Yield four bars of eighth notes, which end with a fill."""
    low_key, middle_key, high_key = keys
    has_syncopation = rng.random(8) < 0.3
    for eighth in range(31):
        position = eighth % 8
        is_offbeat = position % 2 == 1
        if position in (0, 4) or (is_offbeat and has_syncopation[position]):
            yield Note(eighth / 2, 0.4, low_key, 104)
        if position in (2, 6) or eighth >= 28:
            yield Note(eighth / 2, 0.4, middle_key, 100)
        yield Note(eighth / 2, 0.3, high_key, 64 if is_offbeat else 80)


def encode_midi(notes: list[Note], program: int, channel: int, tempo: int, rng: np.random.Generator) -> bytes:
    """Return a standard MIDI file, with random jitter in each note's timing and velocity."""
    events = [(0, b"\xff\x51\x03" + (60_000_000 // tempo).to_bytes(3)), (0, bytes([0xC0 | channel, program]))]
    for note in notes:
        start_tick = round(note.start_beat * TICKS_PER_BEAT) + int(rng.integers(1, 4))
        end_tick = round((note.start_beat + note.duration_beats) * TICKS_PER_BEAT)
        velocity = note.velocity + int(rng.integers(-8, 9))
        events.append((start_tick, bytes([0x90 | channel, note.pitch, velocity])))
        events.append((end_tick, bytes([0x80 | channel, note.pitch, 0])))
    events.append((PASSAGE_BEATS * TICKS_PER_BEAT, b"\xff\x2f\x00"))
    track = b""
    previous_tick = 0
    for tick, message in sorted(events, key=lambda event: event[0]):
        delta_ticks = tick - previous_tick
        previous_tick = tick
        track += bytes([0x80 | delta_ticks >> 7, delta_ticks & 0x7F]) + message
    header = b"MThd\0\0\0\6\0\0\0\1" + TICKS_PER_BEAT.to_bytes(2)
    return header + b"MTrk" + len(track).to_bytes(4) + track


def render_passage(instrument: str, passage_index: int, path: Path, rng: np.random.Generator) -> None:
    tempo = int(rng.integers(92, 124))
    if instrument in PERCUSSION_INSTRUMENTS:
        notes = list(compose_percussion_passage(PERCUSSION_INSTRUMENTS[instrument], rng))
        midi_bytes = encode_midi(notes, 0, PERCUSSION_CHANNEL, tempo, rng)
    else:
        programs, tonic, parts = PITCHED_INSTRUMENTS[instrument]
        notes = list(compose_pitched_passage(tonic + int(rng.choice([0, 0, 2, -2])), parts, rng))
        midi_bytes = encode_midi(notes, programs[passage_index % len(programs)], 0, tempo, rng)
    seconds = PASSAGE_BEATS * 60 / tempo
    with tempfile.TemporaryDirectory() as temporary_directory:
        midi_path = Path(temporary_directory, "passage.mid")
        wav_path = Path(temporary_directory, "passage.wav")
        midi_path.write_bytes(midi_bytes)
        synth_options = ["-o", "synth.dynamic-sample-loading=1", "-g", "0.8", "-r", "48000"]
        subprocess.run(
            ["fluidsynth", "-niq", *synth_options, "-F", wav_path, SOUND_FONT_PATH, midi_path], check=True
        )
        fade_filter = f"afade=out:st={seconds - 0.3}:d=0.3"
        output_options = ["-ac", "1", "-t", str(seconds), "-af", fade_filter, "-b:a", "40k"]
        subprocess.run(["ffmpeg", "-v", "error", "-y", "-i", wav_path, *output_options, path], check=True)


def count_library_passages(instrument: str) -> int:
    """A pitched instrument has one passage for each of its programs."""
    if instrument in PERCUSSION_INSTRUMENTS:
        return LIBRARY_PERCUSSION_PASSAGE_COUNT
    programs, _, _ = PITCHED_INSTRUMENTS[instrument]
    return len(programs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("purpose", choices=["library", "training"])
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    is_library = arguments.purpose == "library"
    output_directory = arguments.output_directory
    output_directory.mkdir(parents=True, exist_ok=True)
    rows = []
    for instrument_index, instrument in enumerate([*PITCHED_INSTRUMENTS, *PERCUSSION_INSTRUMENTS]):
        passage_count = count_library_passages(instrument) if is_library else TRAINING_PASSAGE_COUNT
        for passage_index in range(passage_count):
            path = output_directory / f"{instrument.replace(' ', '-')}-{passage_index + 1}.opus"
            rng = np.random.default_rng([is_library, instrument_index, passage_index])
            render_passage(instrument, passage_index, path, rng)
            labels = {"kind": instrument, "form": "music"} if is_library else {"label": instrument}
            rows.append(json.dumps({"file": path.name, **labels, **CREDIT}))
    if is_library:
        (output_directory / "recordings.json").write_text("[\n" + ",\n".join(rows) + "\n]\n")
    else:
        (output_directory / "manifest.jsonl").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    main()
