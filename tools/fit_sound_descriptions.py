"""Write sound-descriptions.safetensors. Run it after changing modifiers.toml or the shipped library.

python -m tools.fit_sound_descriptions data/clips data/emotion/scenes
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from avdemo.media import load
from avdemo.runtime import Runtime
from avdemo.tasks.foley.description_model import DescriptionConfig, DescriptionModel, StyleEncoder
from avdemo.tasks.foley.descriptions import MODIFIER_GROUPS
from avdemo.tasks.foley.sample_library import open_library
from avdemo.tasks.foley.scene_analysis import analyze_scenes
from avdemo.tasks.foley.timeline import VisualTimeline
from avdemo.training.dataset import scan_dataset
from avdemo.training.linear_models import fit_ridge

CLASSES_PER_MODIFIER = 3
RIDGE_PENALTY = 1e-3
ATTRIBUTE_GAIN = 1.15  # compensates for the shrinkage of ridge regression on unseen words
FILES_PER_DIRECTORY = 60
FILE_SECONDS = 1.0  # of each video


def embed_modified_classes(encoder: StyleEncoder, class_names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the residuals of phrases such as "tiny dog", and their modifiers' effects."""
    rng = np.random.default_rng(0)
    residuals = []
    effects = []
    for group in MODIFIER_GROUPS:
        for word in group.words:
            names = rng.choice(class_names, CLASSES_PER_MODIFIER, replace=False).tolist()
            phrases = [f"{'a ' * (index % 2)}{word} {name}" for index, name in enumerate(names)]
            for name, embedding in zip(names, encoder.prompt_encoder.embed_prompts(phrases), strict=True):
                residuals.append(encoder.compute_text_residuals(embedding[None], name))
                effects.append(group.effect)
    return np.concatenate(residuals), np.array(effects, np.float32)


def compute_image_mean(directories: list[Path], runtime: Runtime) -> np.ndarray:
    """Average the embeddings of evenly spaced files of each directory's training split."""
    embeddings = []
    for directory in directories:
        paths = [item.path for item in scan_dataset([directory]) if item.split in (None, "train")]
        for path in paths[:: max(len(paths) // FILES_PER_DIRECTORY, 1)]:
            clip = load(path)
            timeline = VisualTimeline.from_clips(load(path, end=FILE_SECONDS) if clip.duration else clip)
            embeddings.append(analyze_scenes(timeline, (), runtime).scores.embeddings.mean(0))
    return np.mean(embeddings, 0)


def fit_description_model(image_directories: list[Path], runtime: Runtime) -> DescriptionModel:
    prompt_encoder = runtime.load_prompt_encoder()
    library = open_library(None, runtime)
    descriptions_by_class = [
        sorted({recording.describe_sound(name) for recording in recordings})
        for name, recordings in sorted(library.items())
        if len(recordings) > 1
    ]
    prompts = [description for descriptions in descriptions_by_class for description in descriptions]
    model = DescriptionModel(DescriptionConfig.from_encoders(runtime.encoders, visual_prompts=prompts))
    embeddings = [prompt_encoder.embed_prompts(descriptions) for descriptions in descriptions_by_class]
    model.prompt_embeddings.copy_(torch.from_numpy(np.concatenate(embeddings)))
    model.image_mean.copy_(torch.from_numpy(compute_image_mean(image_directories, runtime)))
    examples = embed_modified_classes(StyleEncoder(model, prompt_encoder), sorted(library))
    residuals, effects = map(torch.from_numpy, examples)
    weights = fit_ridge(residuals, effects, torch.ones(len(effects)), RIDGE_PENALTY)
    model.attribute_weights.copy_(ATTRIBUTE_GAIN * weights)
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image_directories", type=Path, nargs="+", help="photos or videos, for their mean")
    runtime = Runtime()
    model = fit_description_model(parser.parse_args().image_directories, runtime)
    model.save(runtime.settings.weights_directory / model.get_file_name(), runtime.encoders)
