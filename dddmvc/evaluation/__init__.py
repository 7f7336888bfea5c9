"""Scoring converters, comparing them, and running grids of experiments."""
