"""Data sets. A source describes its samples; it draws no transform and decodes no pixel."""
