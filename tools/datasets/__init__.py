"""Assembles the training and evaluation data from the public sources in `sources/`. See docs/datasets.md."""
