"""The processor that Numba compiles for. `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` override it."""

import llvmlite.binding as llvm
from numba import config
from numba.core.codegen import get_host_cpu_features

CPU_NAME: str = config.CPU_NAME or llvm.get_host_cpu_name()
CPU_FEATURES: str = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

CACHE_LINE = 64

_FLAGS = CPU_FEATURES.split(",")
VECTOR_BYTES = 64 if "+avx512f" in _FLAGS else 32 if "+avx" in _FLAGS else 16
VECTOR_REGISTERS = 32 if "+avx512f" in _FLAGS or "+neon" in _FLAGS else 16

# There MKL reaches four fifths of the speed of our product (Zen 2), or with AVX-512 half (Zen 5).
IS_AMD = CPU_NAME.startswith("znver")
BLAS_IS_SLOW = IS_AMD and VECTOR_BYTES == 64

HAS_BFLOAT16_PAIRS = "+avx512bf16" in _FLAGS and VECTOR_BYTES == 64
"""Whether our own product can take bfloat16."""
HAS_BFLOAT16_MATRICES = "+amx-bf16" in _FLAGS or "+bf16" in _FLAGS
"""Whether there are matrix units for bfloat16, Intel's or Arm's. Only PyTorch uses those."""
HAS_BFLOAT16 = HAS_BFLOAT16_PAIRS or HAS_BFLOAT16_MATRICES
