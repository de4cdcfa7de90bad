"""rnnlab's layers. They are ordinary PyTorch modules, and need neither Hydra nor Lightning."""

from rnnlab.compiler import CompileError, Explanation
from rnnlab.nn.cells import Cell, GRUCell, LSTMCell, LSTMState, RNNCell
from rnnlab.nn.graph import Graph, GraphCell, GraphError
from rnnlab.nn.index_linear import IndexLinear, SparseRows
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
    "IndexLinear",
    "LSTMCell",
    "LSTMState",
    "MultiRNNCell",
    "Parts",
    "RNNCell",
    "Recurrent",
    "Sequential",
    "SparseRows",
    "VecsToVecs",
    "holds_recurrence",
    "run_layer",
    "set_backend",
]
