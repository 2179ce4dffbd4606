"""Examining a head: its heat maps, and how it fares on degraded images."""
