"""Score PySceneDetect's detectors beside avdemo's, on the sequences of `avdemo evaluate events`.

It needs the `scenedetect` package, which avdemo does not depend on. Its detectors have their default
thresholds, and a minimum shot length in seconds, since the default of 15 frames is 5 s at 3 frames a second.

    pip install --no-deps --target build/site scenedetect
    PYTHONPATH=build/site python tools/compare_pyscenedetect.py DATA/clips
"""

import argparse
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

from avdemo.runtime import resolve_runtime
from avdemo.tasks.events.editing import list_single_shot_videos
from avdemo.tasks.events.evaluate import evaluate_shots
from avdemo.tasks.events.weights import load_event_models

MIN_SHOT_SECONDS = 0.5
DETECTOR_SETS = (["Content"], ["Adaptive"], ["Hash"], ["Histogram"], ["Adaptive", "Threshold"])


def detect_boundaries(detector_names: Sequence[str], path: Path) -> list[float]:
    scenedetect = import_module("scenedetect")
    manager = scenedetect.SceneManager()
    for name in detector_names:
        manager.add_detector(getattr(scenedetect, f"{name}Detector")(min_scene_len=MIN_SHOT_SECONDS))
    manager.detect_scenes(scenedetect.open_video(str(path), backend="pyav", suppress_output=True))
    return [start.seconds for start, _ in manager.get_scene_list()[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a directory with a manifest of single-shot videos")
    parser.add_argument("--split", default="test")
    parser.add_argument("--weights", type=Path, help="of avdemo's shot detector")
    arguments = parser.parse_args()
    paths = list_single_shot_videos([arguments.data], arguments.split)
    _, detector = load_event_models(resolve_runtime(), arguments.weights)
    others = {" + ".join(names): partial(detect_boundaries, names) for names in DETECTOR_SETS}
    for section in evaluate_shots(paths, detector, others):
        print(section.to_markdown(), end="\n\n")


if __name__ == "__main__":
    main()
