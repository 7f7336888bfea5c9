"""Saved models: the file format, and the import of official checkpoints."""
