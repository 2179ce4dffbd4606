"""Fitted models together with their calibration, which turn features into predictions."""
