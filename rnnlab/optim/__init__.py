"""Optimisers and clipping for models with sparse and dense gradients together."""

from rnnlab.optim.clip import clip_grad_norm_
from rnnlab.optim.optimizers import SGD, Adagrad, AdamW

__all__ = ["SGD", "Adagrad", "AdamW", "clip_grad_norm_"]
