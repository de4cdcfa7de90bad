"""Modules and cells wired as graphs of equations."""

from rnnlab.nn.graph.cell import GraphCell
from rnnlab.nn.graph.errors import NodeError
from rnnlab.nn.graph.expression import GraphError
from rnnlab.nn.graph.module import Graph

__all__ = ["Graph", "GraphCell", "GraphError", "NodeError"]
