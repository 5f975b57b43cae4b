"""Write foley-detector.safetensors. Run it after changing a prompt in detection_prompts.toml."""

import argparse
from pathlib import Path

from avdemo.features.batching import encode_images
from avdemo.media import load
from avdemo.media.borders import crop_borders
from avdemo.runtime import Runtime
from avdemo.tasks.foley.detector_model import SourceDetector
from avdemo.tasks.foley.scene_features import PATCH_GRID
from avdemo.training.manifest import read_manifests

MAX_VIDEO_COUNT = 144

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "videos", type=Path, help="miscellaneous videos with a manifest, such as DATA/captioned"
    )
    rows = [row for row in read_manifests(parser.parse_args().videos) if row.split == "train"]
    clips = (crop_borders(load(row.get_path())) for row in rows[:MAX_VIDEO_COUNT])
    frames = [next(clip.frames(start=clip.duration / 2)).pixels for clip in clips]
    runtime = Runtime()
    embeddings = encode_images(runtime.encoders, frames, PATCH_GRID).pooled
    model = SourceDetector.from_images(embeddings, runtime.encoders)
    model.save(runtime.settings.weights_directory / model.get_file_name(), runtime.encoders)
