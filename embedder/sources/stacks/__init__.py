"""Datasets that hold many images in one array: in memory, in HDF5 or in `.npy` files."""
