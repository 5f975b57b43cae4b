"""Figures and overlays of results. No module here depends on a model."""
