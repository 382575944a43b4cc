"""Enrolled classes, their calibration, and the `Classifier` built on them."""
