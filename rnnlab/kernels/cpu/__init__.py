"""CPU kernels in Numba: explicit vectors, a matrix product, a disk cache and a thread launcher."""
