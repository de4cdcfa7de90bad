"""A card that compiles and loads kernels as a real one would, and runs nothing.

It takes tensors of the `meta` device. Those have no values, so any wait for a result is an error,
and so is mixing them with the CPU's. Triton must not be interpreting in this process.
"""

import re
import subprocess
import tempfile

import triton
from triton.backends.compiler import GPUTarget

from rnnlab.compiler import target

# The most that a block may ask for, from the CUDA programming guide's table.
SHARED_MEMORY = {80: 163 << 10, 90: 227 << 10}
REGISTERS = 1 << 16


class StandInCard:
    """Triton's driver, and its `utils`. `loaded` and `launches` record what it was asked."""

    def __init__(self, capability):
        self.capability, self.utils = capability, self
        self.loaded, self.launches = [], []
        triton.runtime.driver.set_active(self)
        target.TRITON_DEVICES.add("meta")

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self):
        return self.capability  # Triton keeps what it compiled for each device.

    def get_current_stream(self, device):
        return 0

    def get_device_properties(self, device):
        return {"max_shared_mem": SHARED_MEMORY[device]}

    def launcher_cls(self, source, metadata):
        return lambda *arguments: self.launches.append(metadata.name)

    def load_binary(self, name, binary, shared, device):
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(binary)
            file.flush()
            command = triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name
            usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
        registers, spills = int(usage["REG"]), int(usage["STACK"]) // 4
        self.loaded.append(
            {"name": name, "registers": registers, "spills": spills, "shared": shared}
        )
        return name, name, registers, spills, min(1024, REGISTERS // max(8, -(-registers // 8) * 8))

    def unload_module(self, module):
        pass
