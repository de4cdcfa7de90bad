"""From an experiment to a trained run: its config, its folder, its checkpoints, and sweeps."""
