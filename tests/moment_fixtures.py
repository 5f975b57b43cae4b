"""Videos of the fake encoders' concepts, and a dataset of them, for the tests of Moments and Events."""

import json

import numpy as np
import torch
from safetensors.torch import load_file

from avdemo.settings import Settings
from avdemo.weights import migrate_keys
from tests.fakes import CONCEPTS, draw_concepts, synthesize_concept
from tests.media_factories import make_video

FPS = 10
AUDIO_RATE = 16000
QUERY_ROW = {"qid": 1, "query": "a dog", "vid": "a_0.0_8.0", "duration": 8, "relevant_windows": [[3, 8]]}


def iter_shot_frames(*shots, fps=FPS, dissolve_seconds=0.0):
    """Yield the frames of (concept, seconds) shots. A dissolve is centred on its join."""
    edges = np.cumsum([0, *(seconds for _, seconds in shots)])
    images = np.stack([draw_concepts(name, width=64, height=48) for name, _ in shots])
    for index in range(round(edges[-1] * fps)):
        opacities = (((index + 0.5) / fps - edges[1:-1]) / (dissolve_seconds or 1e-9) + 0.5).clip(0, 1)
        weights = -np.diff(np.r_[1, opacities, 0])
        yield np.tensordot(weights, images, 1).round().astype(np.uint8)


def synthesize_sounds(*sounds):
    """Return audio at AUDIO_RATE of (concept, seconds) sounds. A concept of None is silence."""
    return np.concatenate(
        [
            synthesize_concept(name, seconds, AUDIO_RATE)
            if name
            else np.zeros(round(seconds * AUDIO_RATE), "f4")
            for name, seconds in sounds
        ]
    )


def make_shot_video(path, *shots, has_audio=False, fps=FPS, dissolve_seconds=0.0):
    """Write (concept, seconds) shots. With `has_audio`, each has the sound of its concept."""
    frames = iter_shot_frames(*shots, fps=fps, dissolve_seconds=dissolve_seconds)
    return make_video(path, frames, fps, synthesize_sounds(*shots) if has_audio else None, AUDIO_RATE)


def write_rows(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def make_moment_dataset(directory):
    """Write queries.jsonl and videos/, as QVHighlights has them: four train, two val and one test video.

    Each video has a cut at 3 s, and its query names the second shot. That of the test video shows a horse.
    """
    (directory / "videos").mkdir()
    names = list(CONCEPTS)
    rows = []
    for index, split in enumerate(["train"] * 4 + ["val", "val", "test"]):
        first_name = names[index % 6]
        second_name = names[(index + 1 + index // 6) % 6]
        video_id = f"v{index}_0.0_8.0"
        make_shot_video(directory / "videos" / f"{video_id}.mp4", (first_name, 3), (second_name, 5), fps=5)
        rows.append(QUERY_ROW | {"query": f"a photo of {second_name}", "vid": video_id, "split": split})
    write_rows(directory / "queries.jsonl", *rows)
    return directory


def convert_to_format_1_keys(checkpoint_path, model_class, weights_directory=None):
    """Rewrite a checkpoint with the tensor keys that the first release wrote, which a format 1 file has."""
    weights_directory = weights_directory or Settings().weights_directory
    old_keys = list(load_file(weights_directory / model_class.get_file_name()))
    old_key_by_new_key = migrate_keys({key: key for key in old_keys}, model_class.key_migrations)
    checkpoint = torch.load(checkpoint_path)
    for name in "network", "best":
        checkpoint[name] = {old_key_by_new_key[key]: tensor for key, tensor in checkpoint[name].items()}
    torch.save(checkpoint, checkpoint_path)
