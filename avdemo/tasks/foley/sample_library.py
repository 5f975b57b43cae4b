"""An index of sound effects by sound class: the shipped library, or a user's directory or files."""

import json
import logging
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch

from avdemo.errors import InputError
from avdemo.features.base import FeatureKey
from avdemo.media import PathLike, find_media
from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.models.base import SAMPLE_RATE, WINDOW_SAMPLES, EncoderRole
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.ontology.classes import SOUND_CLASSES, normalize_label, resolve_label
from avdemo.ontology.terms import find_labeled_classes
from avdemo.progress import Progress, ignore_progress
from avdemo.runtime import Runtime
from avdemo.settings import ASSETS
from avdemo.tasks.foley.descriptions import GENERIC_NAME_WORDS, split_file_stem
from avdemo.tasks.foley.recordings import Form, Recording, decode_recording

SHIPPED_DIRECTORY = ASSETS / "sounds"
MANIFEST_NAME = "recordings.json"
CREDIT_FIELDS = "author", "licence", "source", "url"
MAX_FILE_COUNT = 50_000
MAX_LISTED_REJECTIONS = 20
CLASSIFIED_WINDOW_COUNT = 3  # the loudest windows of a recording
MIN_CLASS_PROBABILITY = 0.25
UPLOAD_STRIPPED_CHARACTERS = re.compile(r'[<>:"|?*`$!{}]')  # Gradio removes these from a file's name

LibrarySource = PathLike | Sequence[PathLike] | None
Manifest = dict[str, dict[str, Any]]  # entries by normalized file name


class SampleLibrary(dict[str, list[Recording]]):
    """Recordings by sound class. `rejections` has an error message for each file that was left out."""

    def __init__(self) -> None:
        super().__init__()
        self.rejections: list[str] = []

    @property
    def supported_classes(self) -> list[str]:
        return list(self)

    def describe_rejections(self) -> str:
        """Sentences that name the rejected files, or "" if there are none."""
        if not self.rejections:
            return ""
        sentences = ["Left out of the library:", *self.rejections[:MAX_LISTED_REJECTIONS]]
        if len(self.rejections) > MAX_LISTED_REJECTIONS:
            sentences.append(
                f"So are {len(self.rejections) - MAX_LISTED_REJECTIONS:,} more, named in the log."
            )
        return " ".join(sentences)


class _LibraryFile(NamedTuple):
    path: Path
    entry: dict[str, Any]  # from its manifest; empty if it has none
    directory_names: tuple[str, ...] = ()  # below the library's root

    def build_recording(self) -> Recording:
        form = Form.__members__.get(normalize_label(str(self.entry.get("form"))))
        return Recording(self.path, form, **{key: str(self.entry.get(key) or "") for key in CREDIT_FIELDS})


def open_library(
    source: LibrarySource, runtime: Runtime, progress: Progress = ignore_progress
) -> SampleLibrary:
    """`source` is a directory, a list of files, or None for the shipped library.

    A recordings.json describes the files of its directory, or all the files of a list that includes it.
    """
    if source is None:
        return _load_shipped_library()
    if isinstance(source, str | os.PathLike):
        return _index_files(_scan_directory(Path(source).expanduser()), runtime, progress)
    return _index_files(_resolve_file_list([*map(Path, source)]), runtime, progress)


@cache
def _load_shipped_library() -> SampleLibrary:
    """Every shipped file has a class in its manifest, so none is decoded."""
    library = SampleLibrary()
    for file in _scan_directory(SHIPPED_DIRECTORY):
        library.setdefault(resolve_label(file.entry["kind"]), []).append(file.build_recording())
    return library


def _scan_directory(root: Path) -> list[_LibraryFile]:
    paths = find_media(root)
    entries = _read_sibling_entries(paths)
    return [_LibraryFile(path, entries[path], path.parent.relative_to(root).parts) for path in paths]


def _resolve_file_list(paths: list[Path]) -> list[_LibraryFile]:
    manifest: Manifest = {}
    audio_paths = []
    for path in sorted(paths, key=lambda path: path.name):
        if path.name.lower() == MANIFEST_NAME:
            manifest |= _read_manifest(path, path.name)
        else:
            audio_paths.append(path)
    entries = _read_sibling_entries(
        [path for path in audio_paths if _normalize_name(path.name) not in manifest]
    )
    return [
        _LibraryFile(path, manifest.get(_normalize_name(path.name)) or entries[path]) for path in audio_paths
    ]


def _read_sibling_entries(paths: list[Path]) -> dict[Path, dict[str, Any]]:
    """Each path's entry in the manifest of its own directory."""
    manifests = {
        directory: _read_manifest(directory / MANIFEST_NAME, f"{directory.name}/{MANIFEST_NAME}")
        for directory in {path.parent for path in paths}
        if (directory / MANIFEST_NAME).exists()
    }
    return {path: manifests.get(path.parent, {}).get(_normalize_name(path.name), {}) for path in paths}


def _read_manifest(path: Path, display_name: str) -> Manifest:
    try:
        manifest = {_normalize_name(entry["file"]): entry for entry in json.loads(path.read_bytes())}
    except OSError as error:
        raise InputError(f"{display_name} cannot be read ({error.strerror}).") from error
    except (ValueError, TypeError, KeyError) as error:
        problem = f'is not a JSON list of objects with a "file" ({error})'
        raise InputError(f"{display_name} {problem}; correct it, and save it as UTF-8.") from error
    return {UPLOAD_STRIPPED_CHARACTERS.sub("", name): entry for name, entry in manifest.items()} | manifest


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def _index_files(files: list[_LibraryFile], runtime: Runtime, progress: Progress) -> SampleLibrary:
    if len(files) > MAX_FILE_COUNT:
        raise InputError(
            f"library has {len(files):,} files, over the limit of {MAX_FILE_COUNT:,}; choose a subdirectory."
        )
    library = SampleLibrary()
    classifier = _FileClassifier(runtime)
    for index, file in enumerate(files):
        progress(index / len(files))
        recording = file.build_recording()
        try:
            for sound_class in classifier.classify_file(file, recording):
                library.setdefault(sound_class, []).append(recording)
        except InputError as error:
            library.rejections.append(str(error))
        except OSError as error:
            library.rejections.append(f"{file.path.name} cannot be read ({error.strerror}).")
    for message in library.rejections:
        logging.getLogger(__name__).warning("Left out of the library: %s", message)
    if not library:
        problem = "The library holds no sound that is usable; add sound effects to it."
        raise InputError(f"{problem} {library.describe_rejections()}".strip())
    return library


@dataclass
class _FileClassifier:
    """Loads the sound classifier only if a file has no declared class."""

    runtime: Runtime

    def classify_file(self, file: _LibraryFile, recording: Recording) -> list[str]:
        """Return the classes in its manifest entry, name or directory; else the predicted ones and its name.

        Raises InputError if the file is undecodable or silent, or has no class.
        """
        name = split_file_stem(file.path.stem)
        status = file.path.stat()
        file_id = (str(file.path.resolve()), status.st_size, status.st_mtime_ns)
        store = self.runtime.features
        if declared_classes := _find_declared_classes(file, name):
            # Decoding validates the audio, and the cache entry records that it succeeded.
            key = FeatureKey("recording-onsets", 1, (), file_id)
            store.get_or_compute_array(key, lambda: decode_recording(recording).onsets)
            return declared_classes
        key = FeatureKey("recording-probabilities", 1, (EncoderRole.audio,), (*file_id, self._model.digest))
        probabilities = store.get_or_compute_array(key, lambda: self._predict_probabilities(recording))
        classes = []
        if probabilities.max() >= MIN_CLASS_PROBABILITY:
            classes += self._classes_by_label[probabilities.argmax()]
        if custom_class := normalize_label(GENERIC_NAME_WORDS.sub("", name)):
            classes.append(custom_class)
        if not classes:
            raise InputError(f"{file.path.name} is not recognised; name the file after its sound.")
        return classes

    @cached_property
    def _model(self) -> SoundClassifier:
        return self.runtime.load_model(SoundClassifier)

    @cached_property
    def _classes_by_label(self) -> list[list[str]]:
        """For each classifier label, the sound classes that match its name or else its visual prompts."""
        prompt_encoder = self.runtime.load_prompt_encoder()
        min_cosine = prompt_encoder.precomputed.config.same_prompt_cosine
        prompt_classes = [name for name, entry in SOUND_CLASSES.items() for _ in entry.visual_prompts]
        prompts = [prompt for entry in SOUND_CLASSES.values() for prompt in entry.visual_prompts]
        cosines = self._model.prompt_embeddings.numpy() @ prompt_encoder.embed_prompts(prompts).T
        classes_by_label = []
        for label, prompt_weights in zip(self._model.class_names, self._model.class_to_prompt, strict=True):
            named_classes = [name for match in find_labeled_classes(label) for name in match]
            rows = cosines[prompt_weights.numpy() > 0]
            similar_classes = [prompt_classes[row.argmax()] for row in rows if row.max() >= min_cosine]
            classes_by_label.append(named_classes or [*dict.fromkeys(similar_classes)])
        return classes_by_label

    def _predict_probabilities(self, recording: Recording) -> np.ndarray:
        """Return the probability of each of the classifier's labels."""
        samples = scipy.signal.resample_poly(
            decode_recording(recording).samples, SAMPLE_RATE, OUTPUT_SAMPLE_RATE
        )
        windows = np.pad(samples, (0, -len(samples) % WINDOW_SAMPLES)).reshape(-1, WINDOW_SAMPLES)
        power = windows.var(1)
        window_count = min(CLASSIFIED_WINDOW_COUNT, (power > power.max() / 10).sum())
        loudest_windows = windows[np.argsort(-power)[:window_count]]
        audio_embeddings = torch.from_numpy(self.runtime.encoders.audio.encode_windows(loudest_windows))
        mean_embedding = self._model.project_embeddings(audio_embeddings).mean(0, keepdim=True)
        return self._model.predict_probabilities(mean_embedding)[0].numpy()


def _find_declared_classes(file: _LibraryFile, name: str) -> list[str]:
    if file.entry.get("kind"):
        return [resolve_label(str(file.entry["kind"]))]
    for text in [name, *reversed(file.directory_names)]:
        if matches := find_labeled_classes(text):
            return matches[0]
    return []
