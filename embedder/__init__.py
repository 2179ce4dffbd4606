"""Pixels to features: sources, rendering, backbones and extraction."""
