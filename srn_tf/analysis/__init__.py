"""Evaluation, baselines and the report."""
