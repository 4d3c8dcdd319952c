"""Videos, frame folders and flow, as people have them on disk."""
