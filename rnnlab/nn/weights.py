"""Initialisation and L1/L2 penalties, by patterns on parameter names.

A pattern is matched, with `*` and `?`, against a parameter's whole name and against each of its
dotted endings: `weight_hh` matches `cells.lower.weight_hh`.
"""

import ast
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

Scheme = str | float
Strength = float | Mapping[str, float]

_SCHEMES = (
    *("constant", "eye", "kaiming_normal", "kaiming_uniform", "normal", "ones", "orthogonal"),
    *("trunc_normal", "uniform", "xavier_normal", "xavier_uniform", "zeros"),
)


def matching(module: nn.Module, patterns: str | Iterable[str]) -> dict[str, nn.Parameter]:
    """The parameters that match. A pattern that matches none is an error."""
    named, found = dict(module.named_parameters()), {}
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        names = [n for n in named if fnmatchcase(n, pattern) or fnmatchcase(n, f"*.{pattern}")]
        if not names:
            known = ", ".join(named) or "none"
            raise ValueError(f"{pattern!r} matches no parameter; the parameters are: {known}")
        found.update({name: named[name] for name in names})
    return found


def initialize[Model: nn.Module](module: Model, rules: Scheme | Mapping[str, Scheme]) -> Model:
    """Draws the matching parameters anew, and keeps the rules for `reinitialize`.

    A scheme is a number, or a function of `torch.nn.init` such as `"uniform(-0.1, 0.1)"`. Later
    rules win, and so do the rules of the modules inside.

    >>> layer = initialize(nn.Linear(2, 2), {"weight": "orthogonal", "bias": 1})
    >>> layer.bias.tolist()
    [1.0, 1.0]
    """
    rules = dict(rules) if isinstance(rules, Mapping) else {"*": rules}
    for pattern, scheme in rules.items():
        matching(module, pattern), _parse_scheme(scheme)
    vars(module)["initialization"] = rules
    _apply_rules(module)
    return module


def reinitialize[Model: nn.Module](model: Model) -> Model:
    """Draws every parameter anew: by each module's `reset_parameters`, then by any rules."""
    owners = [module for module in model.modules() if list(module.parameters(recurse=False))]
    for module in owners:
        if not hasattr(module, "reset_parameters"):
            raise TypeError(f"{type(module).__name__} has parameters but no reset_parameters()")
    for module in owners:
        module.reset_parameters()  # type: ignore[operator]
    _apply_rules(model)
    return model


def regularize[Model: nn.Module](module: Model, l1: Strength = 0.0, l2: Strength = 0.0) -> Model:
    """Makes `weight_penalty` count `l1 * Σ|w| + l2 / 2 * Σw²` for this module.

    A number covers its matrices and filters, not its biases and gains. A mapping gives a strength
    for each pattern.
    """
    terms = []
    for power, strength in ((1, l1), (2, l2)):
        if isinstance(strength, Mapping):
            by_name = {name: s for key, s in strength.items() for name in matching(module, key)}
        else:
            by_name = {name: strength for name, p in module.named_parameters() if p.dim() > 1}
            if strength and not by_name:
                raise ValueError(f"l{power} needs a pattern: this module holds no matrix")
        for name, value in by_name.items():
            if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
                raise ValueError(f"l{power} must be a number, zero or more; got {value!r}")
            terms += [(name, power, value)] if value else []
    vars(module)["regularization"] = tuple(terms)
    return module


def weight_penalty(model: nn.Module) -> Tensor | float:
    """The sum of the penalties of every regularised module in `model`."""
    total: Any = 0.0
    for module in model.modules():
        if terms := vars(module).get("regularization"):
            named = dict(module.named_parameters(remove_duplicate=False))
            for name, power, strength in terms:
                total = total + strength / power * named[name].abs().pow(power).sum()
    return total


def _apply_rules(model: nn.Module) -> None:
    for module in model.modules():
        for pattern, scheme in vars(module).get("initialization", {}).items():
            for name, parameter in matching(module, pattern).items():
                try:
                    _parse_scheme(scheme)(parameter)
                except (ValueError, TypeError, RuntimeError) as error:
                    raise ValueError(f"cannot initialise {name} with {scheme}: {error}") from error


def _parse_scheme(scheme: Scheme) -> Callable[[Tensor], Any]:
    if isinstance(scheme, int | float):
        return partial(nn.init.constant_, val=scheme)
    try:
        text = scheme if "(" in scheme else f"{scheme}()"
        call: Any = ast.parse(text.strip(), mode="eval").body
        if call.func.id not in _SCHEMES:
            raise ValueError
        args = [ast.literal_eval(arg) for arg in call.args]
        kwargs = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except SyntaxError, ValueError, TypeError, AttributeError:
        raise ValueError(
            f"cannot read the scheme {scheme!r}: give a number or one of {', '.join(_SCHEMES)}, "
            "with any arguments as in uniform(-0.1, 0.1)"
        ) from None
    return lambda weight: getattr(torch.nn.init, f"{call.func.id}_")(weight, *args, **kwargs)
