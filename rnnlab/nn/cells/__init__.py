"""One step of a recurrence each, written as its equations."""

from rnnlab.nn.cells.base import Cell
from rnnlab.nn.cells.elman import RNNCell
from rnnlab.nn.cells.gru import GRUCell
from rnnlab.nn.cells.lstm import LSTMCell, LSTMState

__all__ = ["Cell", "GRUCell", "LSTMCell", "LSTMState", "RNNCell"]
