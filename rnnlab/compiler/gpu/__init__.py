"""Programs as Triton kernels.

    cuts, affine, writer            a row as tiles; linear states; the code of a tile
    scan, persistent, stepwise      the source of each way of running a loop
    routines, workspace             the first way that fits, made runnable

Only the last two import Triton.
"""
