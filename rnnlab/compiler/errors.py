"""The compiler's errors."""

NO_SECOND_DERIVATIVE = (
    "A compiled loop has no second derivative (create_graph=True). "
    "Use backend='eager' for this layer."
)


class CompileError(RuntimeError):
    """A step, or one of its loops, cannot run as generated code. The message says why and where."""
