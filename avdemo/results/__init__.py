"""Saved results: the writer that every task uses, and the manifests that prove what it wrote."""
