"""Clips in tar and zip files, read in place."""
