"""The compiler's one error."""


class CompileError(RuntimeError):
    """A step, or one of its loops, cannot run as generated code. The message says why and where."""
