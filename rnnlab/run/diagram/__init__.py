"""Draws a model as SVG.

record     runs the model once, and notes what calls what and where tensors go
blocks     that record: nested blocks, and the edges between siblings
captions   the words on blocks and edges
layout     places the children of one block in rows, and routes their edges
svg        draws each block around its children
"""

from pathlib import Path

from torch.nn import Module

from rnnlab.registry import ConfigError
from rnnlab.run.diagram.record import record_blocks
from rnnlab.run.diagram.svg import to_svg
from rnnlab.run.folder import replacing
from rnnlab.tasks import Inputs

__all__ = ["draw", "save_diagram"]


def draw(model: Module, inputs: Inputs) -> str:
    """An SVG document of what `model` does with `inputs`."""
    return to_svg(record_blocks(model, inputs))


def save_diagram(model: Module, inputs: Inputs, path: Path) -> None:
    """Draw to a file. An earlier file there stays whole unless the drawing succeeds."""
    path = path.expanduser()
    if path.suffix.lower() != ".svg":  # `--svg my.yaml` must not replace an experiment
        raise ConfigError(f"{path}: the name of a drawing must end in .svg")
    document = draw(model, inputs)
    try:
        with replacing(path) as file:
            file.write(document.encode())
    except OSError as error:
        raise ConfigError(f"{path}: cannot write the drawing: {error.strerror}") from error
