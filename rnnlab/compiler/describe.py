"""Puts a plan into words."""

from collections import Counter
from itertools import groupby
from typing import Any

from torch.fx import Node

from rnnlab.compiler.explanation import Explanation
from rnnlab.compiler.graph import spec
from rnnlab.compiler.operations import MOVEMENTS, aten, family, name_of
from rnnlab.compiler.schedule import Kind, Stage

_TITLES = {
    Kind.ONCE: "once a sequence",
    Kind.ALL_STEPS: "all steps at once",
    Kind.DELAY: "a state that is only delayed",
    Kind.EACH_STEP: "step by step, outside the loops",
}


def describe(plan: Any, skipping: bool) -> Explanation:
    lines = ["padded steps are skipped"] if skipping else []
    if narrow := plan.trace.target.narrow:
        lines.append(f"products may take {narrow}; states and sums stay in float32")
    for kind, group in groupby(plan.stages, key=lambda stage: stage.kind):
        stages = list(group)
        if kind is Kind.LOOP:
            lines += [_describe_loop(plan, loop) for loop in stages]
        elif kind is Kind.DELAY:
            lines.append(_TITLES[kind])
        elif work := _summarise([node for stage in stages for node in stage.nodes]):
            lines.append(f"{_TITLES[kind]}: {work}")
    source = "\n\n".join(kernel.source for kernel in plan.kernels.values())
    if plan.obstacles:
        return Explanation("hoisted", "; ".join(plan.obstacles.values()), tuple(lines), source)
    code = "Triton" if plan.trace.target.is_gpu else "CPU"
    return Explanation(
        "compiled", f"every loop runs as generated {code} code", tuple(lines), source
    )


def _describe_loop(plan: Any, loop: Stage) -> str:
    states = ", ".join("x".join(map(str, spec(state).shape[1:])) or "1" for state in loop.carries)
    where = plan.kernels[loop].way if loop in plan.kernels else "in PyTorch"
    return f"loop, {where}, state {states}: {_summarise(loop.nodes)}"


def _summarise(nodes: list[Node]) -> str:
    counts: Counter[str] = Counter()
    for node in nodes:
        if node.target is aten.mm.default:
            depth, width = spec(node.all_input_nodes[-1]).shape
            counts[f"product {depth} -> {width} ({node.meta['origin']})"] += 1
        elif node.op == "call_function" and family(node.target) not in {*MOVEMENTS, aten.full}:
            counts[name_of(node.target).strip("_").removeprefix("native_")] += 1
    return ", ".join(name if n == 1 else f"{n} {name}" for name, n in counts.items())
