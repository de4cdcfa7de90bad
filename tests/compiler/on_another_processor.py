"""Run by test_processors.py, with an empty cache, for the processor that Numba is told of.

It checks results, and prints for each kind of kernel its vector and its scalar arithmetic.
"""

import json
import re
import sys

import torch
from torch.testing import assert_close

from rnnlab import nn
from rnnlab.kernels.cpu.machine import VECTOR_BYTES
from rnnlab.kernels.cpu.softmax import cross_entropy_

X86 = r"v?(?:add|sub|mul|div)[ps]s|vfn?m(?:add|sub)\d+[ps]s"
ARM = r"f(?:add|sub|mul|div|mla|mls|madd)"
ARITHMETIC = rf"^\s*(?:{X86}|{ARM})\s.*"
FULL_WIDTH = {16: r"\.4s|ps\s.*xmm", 32: r"ps\s.*ymm", 64: r"ps\s.*zmm"}[VECTOR_BYTES]


def results(cell, backend, x, **options):
    y, state = nn.Recurrent(cell, backend, recompute=True)(x, **options)
    return y, state, torch.autograd.grad(y.sin().sum() + state[1].sum(), [x, *cell.parameters()])


def check_results():
    torch.manual_seed(0)
    torch.set_num_threads(2)
    cell, x = nn.LSTMCell(13, 37, layer_norm=True), torch.randn(11, 29, 13, requires_grad=True)
    for options in {}, {"lengths": torch.randint(12, (29,))}:
        ours, plain = (results(cell, backend, x, **options) for backend in ("compiled", "eager"))
        assert_close(ours, plain, rtol=1e-3, atol=1e-3)
    few = x[:2, :7].detach().requires_grad_()  # The weights are read in place.
    assert_close(*(results(cell, way, few) for way in ("compiled", "eager")), rtol=1e-3, atol=1e-3)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(results(cell, "compiled", x, **options)[0], plain[0], rtol=0, atol=0.1)

    logits, bias, targets = torch.randn(5, 21), torch.randn(21), torch.arange(5)
    expected = torch.nn.functional.cross_entropy(logits + bias, targets, reduction="none")
    assert_close(cross_entropy_(logits, bias, targets), expected)


def count_instructions():
    counts = {}
    for name, module in list(sys.modules.items()):
        if name.startswith("rnnlab_"):
            product = "in place" if hasattr(module, "multiply_dots") else "multiply"
            kernel = module.body.__name__ if hasattr(module, "body") else product
            function = module.entry if hasattr(module, "body") else module.multiply
            lines = re.findall(ARITHMETIC, function._library.get_asm_str(), re.MULTILINE)
            vector = sum(bool(re.search(FULL_WIDTH, line)) for line in lines)
            counts[kernel] = vector, len(lines) - vector
    return counts


if __name__ == "__main__":
    check_results()
    print(json.dumps({"bytes": VECTOR_BYTES, "counts": count_instructions()}))
