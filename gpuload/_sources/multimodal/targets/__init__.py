"""`Targets`: its files become a `Table`, and the table becomes classes or numbers."""
