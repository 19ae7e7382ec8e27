"""The training sets of `AffinityTracker`: clips of boxes, and the examples collected in them."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmdet.registry import DATASETS
from torch.utils.data import Dataset

from ovtr.association.examples import (
    Examples,
    LabeledFrame,
    assign_identities,
    collect_examples,
    concatenate_examples,
)
from ovtr.association.matcher import MIN_SCORE
from ovtr.association.network import PairScorer
from ovtr.datasets.synthetic.boxes.scenes import Scene, simulate_scene
from ovtr.datasets.synthetic.boxes.sensors import simulate_detector, simulate_flow
from ovtr.datasets.videos.mot_sequences import find_mot_sequences, read_mot_sequence
from ovtr.errors import InputError

SIMULATED_RATES = (1, 2, 4, 4, 4, 8, 14, 25, 30, 30)  # frames a second
CLIP_INTERVALS = (0, 0, 0, 0, 0, 0.1, 0.15, 0.25, 0.25, 0.75)  # seconds; 0 takes every frame
REDETECTED_RATIO = 0.2  # of the real clips: their labels get a simulated detector
MAX_FLOW_INTERVAL = 0.6  # seconds
MAX_BUFFERED_FRAMES = 40_000  # for each network


class LabeledSequence(NamedTuple):
    frames: list[LabeledFrame]
    scene: Scene

    @classmethod
    def from_boxes(
        cls,
        times: np.ndarray,
        detections: Sequence[np.ndarray],
        ground_truth: Sequence[tuple[np.ndarray, np.ndarray]],
    ) -> "LabeledSequence":
        """For each of [F] `times`: [N, 5] corners and scores, and [M] ids with [M, 4] corners."""
        track_ids = np.unique(np.concatenate([ids for ids, _ in ground_truth]))
        shape = len(times), max(len(track_ids), 1)
        scene, frames = Scene(times, np.zeros((*shape, 4)), np.zeros(shape, bool)), []
        for index, (rows, (ids, corners)) in enumerate(zip(detections, ground_truth, strict=True)):
            columns, rows = np.searchsorted(track_ids, ids), rows[rows[:, 4] >= MIN_SCORE]
            scene.boxes[index, columns], scene.is_present[index, columns] = corners, True
            identities = assign_identities(rows[:, :4], rows[:, 4], corners, columns)
            frames.append(LabeledFrame(times[index], rows[:, :4], rows[:, 4], identities))
        return cls(frames, scene)


@DATASETS.register_module()
class AffinityClips(Dataset):
    """An item is a batch of pairs for each network, so the loader's `batch_size` is 1.

    `CollectExamplesHook` fills the buffers from which they are drawn.

    Args:
        sequences: A directory of MOTChallenge sequences with labels and detections, or None.
        first_sequence, sequence_step: Select among them, in the order of their names.
        real_ratio: Of the clips, which come from `sequences`. The others are simulated.
        pair_count: The approximate size of a batch.
    """

    def __init__(
        self,
        sequences: str | None = None,
        first_sequence: int = 0,
        sequence_step: int = 1,
        real_ratio: float = 0.5,
        pair_count: int = 1000,
        length: int = 1_000_000,
    ) -> None:
        self.real_ratio, self.pair_count, self.length = real_ratio, pair_count, length
        self.metainfo: dict[str, Any] = dict(classes=("object",))
        self.sequences: list[LabeledSequence] = []
        self.buffers = {
            name: deque[Examples](maxlen=MAX_BUFFERED_FRAMES) for name in ("match", "revision")
        }
        if sequences is not None:
            paths = find_mot_sequences(Path(sequences))[first_sequence::sequence_step]
            if not paths:
                raise InputError(
                    f"train_dataloader.dataset.sequences={sequences} has no */det/det.txt"
                )
            for sequence in map(read_mot_sequence, paths):
                boxes = sequence.detections, sequence.split_ground_truth()
                self.sequences.append(LabeledSequence.from_boxes(sequence.times, *boxes))

    def collect_examples(
        self, scorers: tuple[PairScorer | None, PairScorer | None], rng: np.random.Generator
    ) -> None:
        """Track one random clip with the `scorers` for matching and revision; buffer its pairs."""
        results = collect_examples(self.sample_clip(rng), *scorers, rng)
        for buffer, examples in zip(self.buffers.values(), results, strict=True):
            buffer += examples

    def sample_clip(self, rng: np.random.Generator) -> list[LabeledFrame]:
        if self.sequences and rng.random() < self.real_ratio:
            sizes = np.sqrt([sum(len(f.scores) for f in item.frames) for item in self.sequences])
            clip, scene = _cut_clip(
                self.sequences[rng.choice(len(sizes), p=sizes / sizes.sum())], rng
            )
        else:
            rate = rng.choice(SIMULATED_RATES) * np.exp(rng.normal(0, 0.1))
            scene = simulate_scene(rng, np.arange(int(np.clip(5 * rate, 16, 120))) / rate)
            clip = simulate_detector(rng, scene)
        interval = scene.times[1] - scene.times[0]
        has_flow = interval < MAX_FLOW_INTERVAL and rng.random() < (0.6 if interval > 0.1 else 0.15)
        return simulate_flow(rng, scene, clip) if has_flow else clip

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, Any]:
        if not self.buffers["match"]:
            raise InputError(f"{type(self).__name__} needs CollectExamplesHook, and num_workers=0")
        rng, inputs = np.random.default_rng(index), {}
        for name, buffer in self.buffers.items():
            batch, count = [], 0
            while buffer and count < self.pair_count:
                batch.append(buffer[int(rng.integers(len(buffer)))])
                count += len(batch[-1].rows)
            if batch:
                inputs[name] = concatenate_examples(batch)._asdict()
        return dict(inputs=inputs, data_samples=[])


def _cut_clip(
    sequence: LabeledSequence, rng: np.random.Generator
) -> tuple[list[LabeledFrame], Scene]:
    """Up to 140 frames, at a random stride, direction, speed, aspect ratio and score scale."""
    times, boxes, is_present = sequence.scene
    stride = round(rng.choice(CLIP_INTERVALS) / np.median(np.diff(times)))
    stride = int(np.clip(stride, 1, len(times) // 2))
    length = min({1: 140, 2: 80}.get(stride, 40), len(times) // stride)
    indices = rng.integers(len(times) - (length - 1) * stride) + np.arange(length) * stride
    indices = indices[:: rng.choice([-1, 1])]
    clip_times = np.abs(times[indices] - times[indices[0]]) * np.exp(rng.normal(0, 0.2))
    scale, exponent = np.tile([np.exp(rng.normal(0, 0.15)), 1], 2), np.exp(rng.normal(0, 0.25))
    columns = is_present[indices].any(0)
    columns[0] = True  # a scene needs an object, even one that is absent
    scene = Scene(clip_times, boxes[indices][:, columns] * scale, is_present[indices][:, columns])
    if rng.random() < REDETECTED_RATIO:
        return simulate_detector(rng, scene), scene
    new_identities = np.append(columns.cumsum() - 1, -1)
    frames = [sequence.frames[index] for index in indices.tolist()]
    clip = [
        LabeledFrame(time, f.boxes * scale, f.scores**exponent, new_identities[f.identities])
        for time, f in zip(clip_times.tolist(), frames, strict=True)
    ]
    return clip, scene
