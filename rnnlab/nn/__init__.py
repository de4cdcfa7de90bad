"""rnnlab's layers. They are ordinary PyTorch modules, and need neither Hydra nor Lightning."""

from rnnlab.compiler import CompileError, Explanation
from rnnlab.nn.cells import Cell, GRUCell, LSTMCell, LSTMState, RNNCell
from rnnlab.nn.graph import Graph, GraphCell, GraphError, NodeError
from rnnlab.nn.inspection import TracedNode, trace_shapes
from rnnlab.nn.parts import Parts, holds_recurrence, run_layer
from rnnlab.nn.recurrent import BACKENDS, Recurrent, set_backend
from rnnlab.nn.sequential import Sequential
from rnnlab.nn.stack import MultiRNNCell
from rnnlab.nn.vecs_to_vecs import VecsToVecs

__all__ = [
    "BACKENDS",
    "Cell",
    "CompileError",
    "Explanation",
    "GRUCell",
    "Graph",
    "GraphCell",
    "GraphError",
    "LSTMCell",
    "LSTMState",
    "MultiRNNCell",
    "NodeError",
    "Parts",
    "RNNCell",
    "Recurrent",
    "Sequential",
    "TracedNode",
    "VecsToVecs",
    "holds_recurrence",
    "run_layer",
    "set_backend",
    "trace_shapes",
]
