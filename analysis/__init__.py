"""Answers to people: look-alikes, novelties, rankings and duplicates."""
