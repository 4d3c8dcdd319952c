"""What runs in the trainer: the loader, its position and the framework views."""
