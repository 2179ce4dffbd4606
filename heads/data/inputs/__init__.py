"""Catalogue columns and measurements as inputs of a head."""
