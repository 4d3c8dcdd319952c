"""What runs in a decode worker."""
