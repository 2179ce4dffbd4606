"""Fitting classifiers and regressors on stored features, calibrating them, and applying them."""
