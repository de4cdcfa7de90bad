"""One step of a recurrence each, written as its equations."""

from rnnlab.nn.cells.base import Cell
from rnnlab.nn.cells.conv_lstm import ConvLSTMCell
from rnnlab.nn.cells.elman import RNNCell
from rnnlab.nn.cells.gru import GRUCell, MinGRUCell
from rnnlab.nn.cells.lstm import LSTMCell, LSTMState
from rnnlab.nn.cells.mufuru import MuFuRuCell
from rnnlab.nn.cells.slstm import SLSTMCell, SLSTMState
from rnnlab.nn.cells.stabilizer import NormStabilizer

__all__ = [
    "Cell",
    "ConvLSTMCell",
    "GRUCell",
    "LSTMCell",
    "LSTMState",
    "MinGRUCell",
    "MuFuRuCell",
    "NormStabilizer",
    "RNNCell",
    "SLSTMCell",
    "SLSTMState",
]
