"""Sweeps: many runs of one experiment. This much only reads their folders, without PyTorch."""

from rnnlab.run.sweep.record import Sweep, Trial, is_sweep, read_sweep

__all__ = ["Sweep", "Trial", "is_sweep", "read_sweep"]
