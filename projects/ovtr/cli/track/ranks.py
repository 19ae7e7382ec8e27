"""Divides the inputs and the GPUs among the processes of torchrun."""

import contextlib
import os
from datetime import timedelta


def get_rank_and_world_size() -> tuple[int, int]:
    if "RANK" not in os.environ:
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ.get("WORLD_SIZE", 1))


def select_rank_device(device: str | None) -> str | None:
    """Return this rank's GPU, unless `device` names one or there is none."""
    if "LOCAL_RANK" not in os.environ or device not in (None, "auto", "cuda"):
        return device
    import torch

    gpu_count = torch.cuda.device_count()
    return f"cuda:{int(os.environ['LOCAL_RANK']) % gpu_count}" if gpu_count else device


def wait_for_all_ranks() -> None:
    """torchrun kills every rank when one exits with an error, so all must exit together."""
    rank, world_size = get_rank_and_world_size()
    if world_size == 1 or "TORCHELASTIC_RUN_ID" not in os.environ:
        return
    import torch.distributed as dist

    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")
    keys = [f"ovtr/finished/{attempt}/{index}" for index in range(world_size)]
    with contextlib.suppress(dist.DistError):  # the store's host saw every key and exited
        store, _, _ = next(dist.rendezvous("env://", timeout=timedelta(days=20)))
        store.set(keys[rank], "")
        store.wait(keys)
