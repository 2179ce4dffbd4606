"""Searching a store: look-alikes, novelties, and objects like those that a user has marked."""
