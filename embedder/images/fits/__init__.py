"""Reading FITS files into calibrated bands on one grid."""
