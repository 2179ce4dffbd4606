"""Datasets that hold many images in one array: in memory, or in HDF5, Zarr, `.npy` or `.npz` files."""
