"""Saving a head, loading it again, and applying it."""
