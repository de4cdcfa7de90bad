"""Parsers of LIBSVM and Vowpal Wabbit text.

`text` is UTF-8 whose lines all end in a line feed, so no scan needs to know its length. `at` is a
position in it. A function that reads something returns the position after it.
"""

from rnnlab.kernels.cpu.text.block import Block, parse_block
from rnnlab.kernels.cpu.text.record import LARGEST_KEY, Fault, Record

__all__ = ["LARGEST_KEY", "Block", "Fault", "Record", "parse_block"]
