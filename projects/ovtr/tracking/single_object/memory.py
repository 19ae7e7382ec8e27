"""SAM 2's memory of one object, over crops that move with it."""

from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor

from ovtr.models.sam2 import CANVAS_SIDE, STRIDE, Features, Sam2, crop_to_image

MAX_POINTERS = 15  # recent object pointers, as SAM 2 was trained with


class Memory(NamedTuple):
    """The encoded memory of one frame."""

    cells: Tensor  # [h * w, 1, 64] its features fused with the object's mask
    pointer: Tensor  # [4, 1, 64] SAM 2's object pointer


class MemoryBank:
    """The memory of the prompt's frame, and of the latest `max_frames` reliable frames."""

    def __init__(self, prompt_memory: Memory, max_frames: int) -> None:
        self.prompt_memory = prompt_memory
        self.cells, self.pointers = (
            deque[Tensor](maxlen=max_frames),
            deque[Tensor](maxlen=MAX_POINTERS),
        )

    def add_memory(self, memory: Memory) -> None:
        self.cells.appendleft(memory.cells)
        self.pointers.appendleft(memory.pointer)


class Sam2WithMemory(Sam2):
    """Adds memory encoding and memory attention, for images of `side` x `side` pixels."""

    feature_positions: Tensor  # [h * w, 1, 256]
    memory_positions: Tensor  # [h * w, 1, 64]
    pointer_times: Tensor  # [POINTERS + 1, 64] by the number of frames back

    def __init__(self, name: str, side: int) -> None:
        from transformers.models.sam2_video.modeling_sam2_video import get_1d_sine_pe

        super().__init__(name, memory_attention_rope_feat_sizes=[side // STRIDE] * 2)
        net, canvas = self.net, torch.Size([1, 1, CANVAS_SIDE // STRIDE, CANVAS_SIDE // STRIDE])
        for prefix, module in dict(
            feature=net.vision_encoder.neck, memory=net.memory_encoder
        ).items():
            table = crop_to_image(
                module.position_encoding(canvas, "cpu", torch.float32), side, side
            )
            self.register_buffer(f"{prefix}_positions", _flatten_maps(table), persistent=False)
        sines = get_1d_sine_pe(torch.linspace(0, 1, MAX_POINTERS + 1), net.hidden_dim)
        times = net.temporal_positional_encoding_projection_layer(sines)
        self.register_buffer("pointer_times", times, persistent=False)

    def encode_memory(self, features: Features, mask: Tensor, token: Tensor) -> Memory:
        """Encode `features` with a [side, side] `mask` from 0 to 1 and its [256] `token`."""
        config = self.net.config
        scaled = mask * config.sigmoid_scale_for_mem_enc + config.sigmoid_bias_for_mem_enc
        fused, _ = self.net.memory_encoder(features.coarse, scaled[None, None].to(self.dtype))
        pointer = self.net.object_pointer_proj(token).view(-1, 1, self.net.mem_dim)
        return Memory(_flatten_maps(fused), pointer.to(self.dtype))

    def attend_to_memory(self, features: Features, bank: MemoryBank) -> Features:
        """Return the `features` of a new image, conditioned on the object in `bank`."""
        cells, pointers = (
            [bank.prompt_memory.cells, *bank.cells],
            [bank.prompt_memory.pointer, *bank.pointers],
        )
        # The prompted frame has the last of these embeddings, and the latest frame the first.
        age_embeddings = self.net.memory_temporal_positional_encoding
        positions = [
            self.memory_positions + age_embeddings[index - 1] for index in range(len(cells))
        ]
        steps = [min(len(pointers), MAX_POINTERS), *range(1, len(pointers))]
        times = self.pointer_times[steps].repeat_interleave(len(bank.prompt_memory.pointer), 0)
        attended = self.net.memory_attention(
            _flatten_maps(features.coarse),
            torch.cat([*cells, *pointers]),
            self.feature_positions.to(self.dtype),
            torch.cat([*positions, times[:, None]]).to(self.dtype),
            num_object_pointer_tokens=len(times),
        )
        coarse = attended.flatten(0, -2).T.reshape(features.coarse.shape)
        return features._replace(coarse=coarse)


def _flatten_maps(maps: Tensor) -> Tensor:
    """Reshape [1, C, h, w] to [h * w, 1, C]."""
    return maps.flatten(2).permute(2, 0, 1)
