"""Samples joined by id from several sources, and the sources of words and targets."""
