"""Tables in CSV, TSV or JSON Lines. Every cell is text until its reader asks for another type."""

from rnnlab.data.table.columns import Column, ColumnKey, Table
from rnnlab.data.table.delimited import Layout
from rnnlab.data.table.reader import read_table
from rnnlab.data.table.writer import csv_lines

__all__ = ["Column", "ColumnKey", "Layout", "Table", "csv_lines", "read_table"]
