from dataclasses import dataclass

from avdemo.media import Clip
from avdemo.progress import ignore_progress
from avdemo.results.writer import ResultWriter


@dataclass(frozen=True)
class Brightness:
    clip: Clip
    value: float

    def describe(self):
        return f"The brightness is {self.value:.0f}."

    def save(self, directory, overwrite=False):
        writer = ResultWriter(directory, "brightness", self.clip, overwrite=overwrite)
        writer.add_csv("brightness.csv", ["value"], [[self.value]])
        return writer.commit_files({"value": self.value})


def measure_brightness(clip, gain=1.0, *, progress=ignore_progress, runtime=None):
    return Brightness(clip, gain * float(next(clip.frames()).pixels.mean()))
