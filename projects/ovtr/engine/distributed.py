"""Distributed runs without one GPU per process, which mmengine's launchers and DDP assume."""

import logging
import math
import os
from typing import Any

import torch
from mmengine.dist import barrier, is_distributed
from mmengine.model import MMDistributedDataParallel
from mmengine.registry import MODEL_WRAPPERS

from ovtr.errors import InputError
from ovtr.models.ops.devices import select_device

logger = logging.getLogger("ovtr")

# Each launcher's environment variables for the rank, the world size and the local rank.
LAUNCHER_VARIABLES = {
    "pytorch": ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    "slurm": ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
    "mpi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
}


def join_processes(launcher: str) -> None:
    """Initialize a gloo process group, unless each process has a GPU: the Runner then uses NCCL."""
    if launcher == "none" or is_distributed():
        return
    variables = LAUNCHER_VARIABLES[launcher]
    if unset_variables := [name for name in variables if name not in os.environ]:
        raise InputError(
            f"--launcher {launcher} requires the environment variable {unset_variables[0]}; "
            "start the run with tools/dist_train.sh or tools/slurm_train.sh"
        )
    rank, world_size, local_rank = (int(os.environ[name]) for name in variables)
    local_size, gpu_count = _get_local_world_size(world_size), torch.cuda.device_count()
    if gpu_count >= local_size and select_device(None).type == "cuda":
        return
    if "MASTER_ADDR" not in os.environ and local_size < world_size:
        raise InputError(
            "MASTER_ADDR is not set; without one GPU per process, set it to the first node"
        )
    if gpu_count:  # NCCL does not support two processes on one GPU
        logger.warning("%d processes share %d GPUs, which gives no speedup", local_size, gpu_count)
        local_rank %= gpu_count
        torch.cuda.set_device(local_rank)
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")
    os.environ["LOCAL_RANK"] = str(local_rank)  # mmengine uses it as the GPU index
    torch.distributed.init_process_group("gloo", rank=rank, world_size=world_size)


def _get_local_world_size(world_size: int) -> int:
    local_size = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE")
    return int(local_size or math.ceil(world_size / int(os.environ.get("SLURM_NNODES", 1))))


def close_process_group() -> None:
    """Wait for the other ranks, which may still be writing, and destroy the process group."""
    if is_distributed():
        barrier()
        torch.distributed.destroy_process_group()


@MODEL_WRAPPERS.register_module()
class AnyDeviceDDP(MMDistributedDataParallel):
    """DDP that also supports the CPU. A model without trainable parameters stays unwrapped."""

    def __new__(cls, module: torch.nn.Module, **options: Any) -> Any:
        is_trainable = any(parameter.requires_grad for parameter in module.parameters())
        return super().__new__(cls) if is_trainable else module

    def __init__(self, module: torch.nn.Module, device_ids: list[int], **options: Any) -> None:
        device = select_device(None)  # never mps, which gloo does not support
        cuda_ids = device_ids if device.type == "cuda" else None
        super().__init__(module.to(device), device_ids=cuda_ids, **options)
