"""Annotation lists: from a file as someone saved it to a catalogue, and back."""
