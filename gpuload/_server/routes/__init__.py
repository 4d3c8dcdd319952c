"""The ways by which a batch gets from the workers to a trainer's slot."""
