"""Datasets of image files: pictures, FITS cutouts and mosaics."""
