"""The stand-in for the driver's video library."""
