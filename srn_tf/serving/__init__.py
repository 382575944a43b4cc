"""The ways in which a classifier is served."""
