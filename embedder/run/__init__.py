"""The steps of `embed run`, which bring a feature set up to date with its dataset."""
