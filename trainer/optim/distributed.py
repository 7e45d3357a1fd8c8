"""Collective operations among the processes that torchrun or `accelerate launch` started."""

import os

import torch
from torch import Tensor, nn

from trainer.devices import select_device


class DistributedContext:
    """This process's rank and device. Without other processes, the collective operations are no-ops."""

    def __init__(self) -> None:
        """Join the process group if the environment variable WORLD_SIZE is above 1."""
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            from accelerate import PartialState

            state = PartialState(cpu=not torch.cuda.is_available())
            self.rank, self.world_size, self.device = state.process_index, state.num_processes, state.device
        else:
            self.rank, self.world_size, self.device = 0, 1, select_device()

    @property
    def is_main(self) -> bool:
        """Whether this is the process of rank 0, which alone prints and writes results."""
        return self.rank == 0

    def broadcast_from_main[T](self, value: T) -> T:
        """Return the `value` that the main process passed. It must be picklable."""
        values = [value]
        if self.world_size > 1:
            torch.distributed.broadcast_object_list(values)
        return values[0]

    def sum_tensor(self, tensor: Tensor) -> Tensor:
        """Return the elementwise sum of `tensor` over all processes. `tensor` may be overwritten."""
        if self.world_size == 1:
            return tensor
        total = tensor.to(self.device)
        torch.distributed.all_reduce(total)
        return total.to(tensor.device)

    def sum_gradients(self, parameters: list[nn.Parameter]) -> None:
        """Replace the gradient of each parameter by its sum over all processes, in one all-reduce."""
        if self.world_size == 1:
            return
        # A process has no gradients if the batch has fewer photos than there are processes.
        local_gradients = [
            torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            for parameter in parameters
        ]
        flat_total = self.sum_tensor(torch.cat([gradient.flatten() for gradient in local_gradients]))
        total_gradients = flat_total.split([parameter.numel() for parameter in parameters])
        for parameter, gradient in zip(parameters, total_gradients, strict=True):
            parameter.grad = gradient.view_as(parameter)


def leave_process_group() -> None:
    """Destroy the default process group, if this process has joined one."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
