"""Choosing a model in each split, scoring it on the test set, and publishing the result."""
