"""rnnlab's layers. They are ordinary PyTorch modules, and need neither Hydra nor Lightning."""

from rnnlab.compiler import CompileError, Explanation
from rnnlab.nn.attention import Attention
from rnnlab.nn.beam import beam_search
from rnnlab.nn.bidirectional import Bidirectional
from rnnlab.nn.cells import (
    Cell,
    ConvLSTMCell,
    GRUCell,
    LSTMCell,
    LSTMState,
    MinGRUCell,
    MuFuRuCell,
    NormStabilizer,
    RNNCell,
    SLSTMCell,
    SLSTMState,
)
from rnnlab.nn.crf import CRF
from rnnlab.nn.decoder import LastStep, RecurrentDecoder
from rnnlab.nn.draws import drawn
from rnnlab.nn.encoder_decoder import EncoderDecoder
from rnnlab.nn.glimpse import GlimpseNetwork, GlimpseSensor
from rnnlab.nn.graph import Graph, GraphCell, GraphError, NodeError
from rnnlab.nn.index_linear import IndexLinear, SparseRows
from rnnlab.nn.inspection import TracedNode, trace_shapes
from rnnlab.nn.padding import mask_from_lengths
from rnnlab.nn.parts import Parts, check_causal, holds_recurrence, run_layer
from rnnlab.nn.pooling import Pool
from rnnlab.nn.recurrent import BACKENDS, Recurrent, set_backend
from rnnlab.nn.samplers import BernoulliSampler, CategoricalSampler, NormalSampler, Sampler
from rnnlab.nn.sequential import Sequential
from rnnlab.nn.series import NormalizedSequential, Patches
from rnnlab.nn.stack import MultiRNNCell
from rnnlab.nn.stateful import Stateful
from rnnlab.nn.tape import Tape
from rnnlab.nn.vecs_to_vecs import VecsToVecs
from rnnlab.nn.weights import initialize, regularize, reinitialize, weight_penalty
from rnnlab.nn.wrappers import LockedDropout, Residual, VariationalDropout, WeightDropout, Zoneout

__all__ = [
    "BACKENDS",
    "CRF",
    "Attention",
    "BernoulliSampler",
    "Bidirectional",
    "CategoricalSampler",
    "Cell",
    "CompileError",
    "ConvLSTMCell",
    "EncoderDecoder",
    "Explanation",
    "GRUCell",
    "GlimpseNetwork",
    "GlimpseSensor",
    "Graph",
    "GraphCell",
    "GraphError",
    "IndexLinear",
    "LSTMCell",
    "LSTMState",
    "LastStep",
    "LockedDropout",
    "MinGRUCell",
    "MuFuRuCell",
    "MultiRNNCell",
    "NodeError",
    "NormStabilizer",
    "NormalSampler",
    "NormalizedSequential",
    "Parts",
    "Patches",
    "Pool",
    "RNNCell",
    "Recurrent",
    "RecurrentDecoder",
    "Residual",
    "SLSTMCell",
    "SLSTMState",
    "Sampler",
    "Sequential",
    "SparseRows",
    "Stateful",
    "Tape",
    "TracedNode",
    "VariationalDropout",
    "VecsToVecs",
    "WeightDropout",
    "Zoneout",
    "beam_search",
    "check_causal",
    "drawn",
    "holds_recurrence",
    "initialize",
    "mask_from_lengths",
    "regularize",
    "reinitialize",
    "run_layer",
    "set_backend",
    "trace_shapes",
    "weight_penalty",
]
