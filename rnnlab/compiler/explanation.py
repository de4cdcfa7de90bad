"""What the compiler did with a step, in words."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Explanation:
    """How a layer runs.

    `backend` is `compiled` (every loop is generated code), `hoisted` (some loop runs in PyTorch,
    with the rest of the step moved out of it), `library` (PyTorch's own kernel) or `eager`.
    """

    backend: str
    reason: str
    stages: tuple[str, ...] = ()
    source: str = ""

    def __str__(self) -> str:
        return "\n".join([f"{self.backend}: {self.reason}", *(f"  {s}" for s in self.stages)])
