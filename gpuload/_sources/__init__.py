"""What is on disk, and how one sample is read from it."""
