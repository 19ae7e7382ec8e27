"""Checks at startup that a run's largest training step fits in memory."""

import heapq

import numpy as np
import torch
from mmengine.runner import Runner

from ovtr.engine.parameters import unwrap_model
from ovtr.errors import InputError

SAMPLE_COUNT = 24  # random clips, from which the largest form the batch


def check_batch_memory(runner: Runner, clip_length: int) -> None:
    """Run a forward and backward pass on a large batch, without modifying the model."""
    loader, model = runner.train_dataloader, unwrap_model(runner)
    batch_size = loader.batch_size or loader.batch_sampler.batch_size
    indices = np.random.randint(len(loader.dataset), size=max(SAMPLE_COUNT, batch_size))
    samples = (loader.dataset[int(index)] for index in indices)
    largest = heapq.nlargest(batch_size, samples, key=lambda sample: sample["inputs"].numel())
    saved_buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        _compute_gradients(runner, loader.collate_fn(largest))
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"out of memory with clips of {clip_length} frames, the longest in this run; add --amp "
            "or --cfg-options model.decoder.with_cp=True, or reduce ClipLengthHook's lengths"
        ) from error
    for buffer, saved in saved_buffers:
        buffer.copy_(saved)
    runner.logger.info(f"Clips of {clip_length} frames fit in memory")


def _compute_gradients(runner: Runner, batch: dict[str, list]) -> None:
    model = unwrap_model(runner).train()
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    # Reserves the memory of Adam's two moments, which are allocated at the first step.
    optimizer_state = runner.optim_wrapper.optimizer.state
    moments = [p.new_zeros(2, *p.shape) for p in parameters if p not in optimizer_state]
    with runner.optim_wrapper.optim_context(model):
        losses = model(**model.data_preprocessor(batch, True), mode="loss")
    # `backward` would trigger DDP's gradient reduction.
    torch.autograd.grad(model.parse_losses(losses)[0], parameters, allow_unused=True)
    del moments
