"""Comparing runs: a ranked table, CSV files and a page. Nothing in a run's folder is executed."""
