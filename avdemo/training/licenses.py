"""The license filter for the training data of a generative model, which can reproduce that data."""

import re

from avdemo.training.dataset import DatasetItem
from avdemo.training.manifest import ManifestRow

FREE_LICENSE_PATTERN = re.compile(
    r"(cc0|creative commons 0|cc[ -]by([ -]sa)?|attribution|mit|expat|public domain)([ -]\d\.\d)?( \(\w+\))?",
    re.IGNORECASE,
)


def is_training_permitted(item: DatasetItem | ManifestRow) -> bool:
    """Whether `item` is outside the test split and has a free license, or none: then it is the user's."""
    return item.split != "test" and (not item.licence or bool(FREE_LICENSE_PATTERN.fullmatch(item.licence)))
