"""Sound: windows of recordings, and the sound under the frames of a clip."""
