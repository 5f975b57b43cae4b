"""`match_clips`: cross-modal retrieval among many clips, with the embedding network."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from avdemo.core.validation import validate_arguments
from avdemo.errors import InputError
from avdemo.features.clip_set import ClipInputs, ClipSet, expand_inputs
from avdemo.media import PathLike
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.progress import Progress, ignore_progress
from avdemo.results.manifest import Summary
from avdemo.results.notebook import MAX_PREVIEW_COUNT, NotebookResult, Record, write_preview
from avdemo.results.writer import ResultWriter
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.matching.model import CorrespondenceModel
from avdemo.tasks.matching.spec import MAX_MATRIX_CLIPS
from avdemo.visualization.matching import write_matrix_figure
from avdemo.weights import WeightsSource

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Matches(NotebookResult):
    """Each clip's audio against each clip's frames. A clip is identified by its index among the inputs.

    Attributes:
        matrix: (sounds, pictures) match probabilities.
        sounds: The clip index of each row: the clips with audible audio.
        pictures: The clip index of each column: the clips with frames.
        made_with: The encoders, their precision and the digests of the weights.
        clip_set: The loaded clips, with their names and embeddings.
    """

    matrix: np.ndarray = field(repr=False)
    sounds: list[int]
    pictures: list[int]
    made_with: dict[str, Any] = field(repr=False)
    clip_set: ClipSet = field(repr=False)

    @property
    def skipped(self) -> dict[int, str]:
        """The reason that each unusable input was skipped, by its index."""
        return self.clip_set.skipped

    def pictures_for(self, sound: int) -> list[int]:
        """Return `pictures` by their match with the audio of clip `sound`, best first.

        Raises:
            InputError: That clip is not in `sounds`.
        """
        if sound not in self.sounds:
            raise InputError(f"Clip {sound} has no sound; sound must be an index in Matches.sounds.")
        return _rank_indices(self.pictures, self.matrix[self.sounds.index(sound)])

    def sounds_for(self, picture: int) -> list[int]:
        """Return `sounds` by their match with the frames of clip `picture`, best first.

        Raises:
            InputError: That clip is not in `pictures`.
        """
        if picture not in self.pictures:
            raise InputError(f"Clip {picture} has no picture; picture must be an index in Matches.pictures.")
        return _rank_indices(self.sounds, self.matrix[:, self.pictures.index(picture)])

    def describe(self) -> str:
        """Return the matrix's size, and how many clips rank their own other modality first."""
        text = f"{len(self.sounds)} sounds against {len(self.pictures)} pictures."
        paired_indices = set(self.sounds) & set(self.pictures)
        if paired_indices:
            audio_hit_count = sum(self.pictures_for(index)[0] == index for index in paired_indices)
            video_hit_count = sum(self.sounds_for(index)[0] == index for index in paired_indices)
            text += (
                f" Of {len(paired_indices)} clips, {audio_hit_count} are found by their sound "
                f"and {video_hit_count} by their picture."
            )
        return text + self.clip_set.describe_audio_tracks() + self.clip_set.describe_skipped()

    def plot(self) -> "Figure":
        """Return matrix.png as a Matplotlib figure."""
        return self._write_figure([])

    def to_records(self) -> list[Record]:
        """Return each cell as a dictionary with the names of its `sound` and `picture`, and `probability`."""
        names = self.clip_set.names
        return [
            {"sound": names[sound], "picture": names[picture], "probability": probability}
            for sound, row in zip(self.sounds, self.matrix.tolist(), strict=True)
            for picture, probability in zip(self.pictures, row, strict=True)
        ]

    @validate_arguments
    def save(self, folder: PathLike, *, overwrite: bool = False) -> list[Path]:
        """Write matrix.csv, matrix.png and result.json.

        Args:
            folder: The output directory, which is created if necessary.
            overwrite: Whether to replace a different result of this task in `folder`.

        Returns:
            The paths of the files.

        Raises:
            InputError: `folder` is unwritable or has conflicting files.
        """
        writer = ResultWriter(folder, "retrieval", list(self.clip_set.clips.values()), overwrite=overwrite)
        self.write_files(writer)
        return writer.commit_files(self.to_summary())

    def write_files(self, writer: ResultWriter) -> None:
        """Add every file of `save` but result.json to `writer`."""
        row_names = [self.clip_set.names[index] for index in self.sounds]
        column_names = [self.clip_set.names[index] for index in self.pictures]
        rows = zip(row_names, self.matrix.round(4).tolist(), strict=True)
        writer.add_csv("matrix.csv", ["sound", *column_names], ([name, *row] for name, row in rows))
        writer.add_files(["matrix.png"], self._write_figure)

    def to_summary(self) -> Summary:
        """Return this task's fields of result.json."""
        return {
            "method": CorrespondenceModel.model_type,
            "made_with": self.made_with,
            "settings": {},
            "seed": None,  # nothing in this task is random
            "names": self.clip_set.names,
            "best_pictures": {index: self.pictures_for(index)[0] for index in self.sounds},
            "best_sounds": {index: self.sounds_for(index)[0] for index in self.pictures},
            "skipped": self.skipped,
        }

    def _write_previews(self, output_directory: Path) -> None:
        for index, clip in enumerate([*self.clip_set.clips.values()][:MAX_PREVIEW_COUNT]):
            write_preview(output_directory / str(index), clip)

    def _write_figure(self, paths: list[Path]) -> "Figure":
        row_names = [self.clip_set.names[index] for index in self.sounds]
        column_names = [self.clip_set.names[index] for index in self.pictures]
        return write_matrix_figure(paths, self.describe(), self.matrix, row_names, column_names)


@validate_arguments
def match_clips(
    clips: ClipInputs,
    *,
    weights: WeightsSource = None,
    projection: WeightsSource = None,
    progress: Progress = ignore_progress,
    runtime: Runtime | None = None,
) -> Matches:
    """Score each clip's audio against each clip's frames, by content and without timing.

    Args:
        clips: Up to 2,000 clips, files or directories of any media type. Unreadable files are skipped.
        weights: A file, directory or Hub repository from `avdemo train avc`. By default, the shipped one.
        projection: The same, from `avdemo train sound-projection`.
        progress: Called with the completed fraction, from 0 to 1.
        runtime: The encoders, cache and settings. By default, the shared runtime.

    Returns:
        The matrix of match probabilities, with rankings in both directions.

    Raises:
        InputError: There are too many clips, none has audio, none has frames, or an argument is invalid.
        ModelError: An encoder cannot be loaded.
    """
    runtime = resolve_runtime(runtime)
    model = runtime.load_model(CorrespondenceModel, weights)
    classifier = runtime.load_model(SoundClassifier, projection)
    clip_set = ClipSet.from_inputs(runtime.features, expand_inputs(clips, MAX_MATRIX_CLIPS), progress)
    embeddings = dict(zip(clip_set.clips, clip_set.embeddings, strict=True))
    audio_indices = [index for index, embedding in embeddings.items() if len(embedding.audio)]
    video_indices = [index for index, embedding in embeddings.items() if len(embedding.frames)]
    if not (audio_indices and video_indices):
        missing_modality = "a picture" if audio_indices else "sound"
        raise InputError(
            f"None of these clips has {missing_modality}; add one that has.{clip_set.describe_skipped()}"
        )

    audio_embeddings = torch.from_numpy(np.concatenate([embeddings[index].audio for index in audio_indices]))
    frames_by_clip = [torch.from_numpy(embeddings[index].frames) for index in video_indices]
    prompt_probabilities = model.predict_prompts(classifier.project_embeddings(audio_embeddings), classifier)
    frame_logits = model.score_embeddings(
        torch.cat(frames_by_clip).float(), audio_embeddings.float(), prompt_probabilities, classifier
    )
    frame_counts = [len(frames) for frames in frames_by_clip]
    clip_logits = torch.stack([logits.mean(0) for logits in frame_logits.split(frame_counts)], 1)
    return Matches(
        matrix=model.embedding_calibration(clip_logits)[..., 0].double().sigmoid().numpy(),
        sounds=audio_indices,
        pictures=video_indices,
        made_with=runtime.describe_provenance(
            *model.encoder_roles, weights=model.digest, projection=classifier.digest
        ),
        clip_set=clip_set,
    )


def _rank_indices(clip_indices: list[int], probabilities: np.ndarray) -> list[int]:
    return np.array(clip_indices)[np.argsort(-probabilities, kind="stable")].tolist()
