"""Accuracy over episodes, and the paper's measures of stability."""
