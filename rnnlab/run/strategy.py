"""Lightning's DDP, with processes that share each batch and so take the steps that one would."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor, distributed
from torch.nn import Parameter
from torchmetrics.utilities.distributed import gather_all_tensors

from rnnlab import nn
from rnnlab.data.batches import Batches
from rnnlab.kernels.sparse import merge_rows
from rnnlab.tasks.scored import ScoredTask

_ABSENT, _SPARSE, _DENSE = range(3)  # kinds of gradient; the last that any process has, wins


class OneMachine(LightningEnvironment):
    """The run starts its own processes, and tells each its rank."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self._rank = rank

    def local_rank(self) -> int:
        return self._rank

    def node_rank(self) -> int:
        return 0


class SharedBatches(DDPStrategy):
    """Averages the gradients once backward is over. Of a table, only the touched rows travel.

    PyTorch's wrapper, which would do so during backward, must be told beforehand which gradients
    are sparse or absent, and NCCL cannot reduce a sparse one.
    """

    lightning_module: Any

    def _configure_launcher(self) -> None:
        """Lightning's would run the whole command again in each process, sweep and all."""

    def setup_distributed(self) -> None:
        self.set_world_ranks()

    def process_dataloader(self, dataloader: Any) -> Any:
        task = self.lightning_module
        can_merge = task.trainer.training or isinstance(task, ScoredTask)
        if isinstance(dataloader, Batches) and can_merge:
            return _Shares(dataloader, task, self.global_rank, self.world_size)
        return dataloader  # every process scores all of it

    def configure_ddp(self) -> None:
        _copy_from_rank_zero(self.lightning_module.parameters())
        self._set_gather(_join)

    def on_validation_start(self) -> None:
        self.lightning_module.share = None
        _copy_from_rank_zero(self.lightning_module.buffers())  # what the checkpoint will hold

    def post_backward(self, closure_loss: Tensor) -> None:
        if self.lightning_module.trainer.fit_loop._should_accumulate():
            return
        parameters = list(self.lightning_module.parameters())
        kinds = torch.tensor([_kind(parameter.grad) for parameter in parameters])
        distributed.all_reduce(kinds, distributed.ReduceOp.MAX)
        _average_dense(list(compress(parameters, kinds == _DENSE)))
        for table in compress(parameters, kinds == _SPARSE):
            _average_rows(table)

    def teardown(self) -> None:
        self._set_gather(None)
        self.lightning_module.share = None
        super().teardown()

    def _set_gather(self, gather: Callable[[Tensor], Tensor] | None) -> None:
        for module in self.lightning_module.modules():
            if isinstance(module, nn.IndexLinear):
                module.gather = gather


@dataclass
class _Shares:
    """This process's rows of each batch. The task is told how many they are."""

    sampler: Batches[Any]
    task: Any
    rank: int
    ranks: int
    batch_sampler = None

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        for batch, share in self.sampler.shares(self.rank, self.ranks):
            self.task.share = share
            yield batch


def _copy_from_rank_zero(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        distributed.broadcast(tensor.detach(), 0)


def _join(tensor: Tensor) -> Tensor:
    return torch.cat(gather_all_tensors(tensor))


def _kind(gradient: Tensor | None) -> int:
    return _ABSENT if gradient is None else _SPARSE if gradient.is_sparse else _DENSE


def _average_dense(parameters: list[Parameter]) -> None:
    if parameters:
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        flat = torch.cat([gradient.to_dense().flatten() for gradient in gradients])
        distributed.all_reduce(flat.div_(distributed.get_world_size()))
        for p, part in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
            p.grad = part.view(p.shape).to(p.dtype)


def _average_rows(table: Parameter) -> None:
    if table.grad is None:
        rows, values = table.new_empty(0, dtype=torch.int64), table.detach()[:0]
    else:
        gradient = merge_rows(table.grad)
        rows, values = gradient._indices()[0], gradient._values() / distributed.get_world_size()
    rows, values = _join(rows)[None], _join(values)
    table.grad = merge_rows(
        torch.sparse_coo_tensor(rows, values, table.shape, check_invariants=False)
    )
