"""Pure functions: sample order, frame choice, geometry, colour and batch layout."""
