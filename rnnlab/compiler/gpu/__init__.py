"""Programs as Triton kernels.

    cuts, writer                    a row as tiles; the code of a tile
    scan, persistent, stepwise      the source of each way of running a loop
    routines                        the first way that fits, made runnable

Only `routines` imports Triton.
"""
