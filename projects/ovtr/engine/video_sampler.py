"""Partitions a test set's videos among the ranks."""

from collections.abc import Iterator, Sequence

from mmdet.registry import DATA_SAMPLERS
from mmengine.dist import get_dist_info
from torch.utils.data import Sampler

from ovtr.datasets.videos.labeled_videos import LabelledVideos


@DATA_SAMPLERS.register_module()
class WholeVideoSampler(Sampler):
    """Assigns each video to exactly one rank. The Runner passes `seed`, which is unused."""

    def __init__(self, dataset: LabelledVideos, seed: int | None = None) -> None:
        rank, world_size = get_dist_info()
        frame_counts = [len(reader.frames) for reader in dataset.frame_readers]
        self.video_indices = partition_videos(frame_counts, world_size)[rank]

    def __iter__(self) -> Iterator[int]:
        return iter(self.video_indices)

    def __len__(self) -> int:
        return len(self.video_indices)


def partition_videos(frame_counts: Sequence[int], world_size: int) -> list[list[int]]:
    """Return each rank's video indices, by longest-first assignment to the least loaded rank."""
    partitions: list[list[int]] = [[] for _ in range(world_size)]
    loads = [0] * world_size
    for video_index in sorted(range(len(frame_counts)), key=lambda index: -frame_counts[index]):
        rank = loads.index(min(loads))
        partitions[rank].append(video_index)
        loads[rank] += frame_counts[video_index]
    return [sorted(partition) for partition in partitions]
