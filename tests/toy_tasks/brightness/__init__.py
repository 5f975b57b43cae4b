"""A minimal task: the mean pixel value of a clip's first frame."""
