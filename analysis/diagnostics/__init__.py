"""Examining a head: its Grad-CAM heat maps, and its scores on degraded images."""
