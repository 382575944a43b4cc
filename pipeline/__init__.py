"""Beam jobs, and the chain of stages that leads from images to a served model."""
