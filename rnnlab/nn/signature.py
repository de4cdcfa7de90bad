"""The signature of a user's function, whose annotations may name what only type checkers see."""

import inspect
from annotationlib import Format
from functools import partial

signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
