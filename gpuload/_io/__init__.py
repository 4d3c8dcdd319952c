"""Where bytes lie: one interface to read them by, and long lists of paths."""
