"""Runs a loop on the CPU in blocks of steps, with the products that feed it, as one operation."""
