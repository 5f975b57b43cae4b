"""Cluster: cross-modal deep clustering of clips."""
