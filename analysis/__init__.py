"""Searching a store, examining its heads, and showing both in a report or in the browser."""
