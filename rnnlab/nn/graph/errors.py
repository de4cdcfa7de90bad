"""Says which node failed."""

from rnnlab.nn.graph.expression import GraphError


class NodeError(GraphError):
    """A node failed as it ran. `nodes` leads from the outermost graph's node down to it.

    `__cause__` is the exception that was first raised, however deeply the graphs nest.
    """

    nodes: tuple[str, ...] = ()


def node_error(key: str, equation: str, error: Exception) -> NodeError:
    """`error` as a failure of the node `key`."""
    where = f"node {key!r} ({equation})"
    if isinstance(error, NodeError):
        failure = NodeError(f"{where} > {error}")
        failure.nodes, failure.__cause__ = (key, *error.nodes), error.__cause__
    else:
        failure = NodeError(f"{where}: {type(error).__name__}: {error}".removesuffix(": "))
        failure.nodes, failure.__cause__ = (key,), error
    return failure
