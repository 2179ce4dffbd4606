"""Turning files into pictures: decoding, cutting out and stretching."""
