"""Where the members of a tar or a zip lie."""
