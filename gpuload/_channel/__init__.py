"""Slots, leases and messages: the two ends of the shared buffer."""
