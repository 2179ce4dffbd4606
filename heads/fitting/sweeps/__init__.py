"""Sweeps over heads on stored features: scoring the trials, and ranking them."""
