"""Backbones, which turn pictures into vectors. They run on a bare GPU machine with only torch and timm."""
