"""Everything between the models and the entry points."""
