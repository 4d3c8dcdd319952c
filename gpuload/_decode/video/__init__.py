"""Video in three stages: demuxing, indexing and decoding."""
