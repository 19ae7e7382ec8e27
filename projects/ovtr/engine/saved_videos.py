"""The saved tracks of a test run's completed videos."""

from pathlib import Path

import torch

from ovtr.checkpoints.fingerprint import compute_fingerprint
from ovtr.datasets.videos.labeled_videos import LabelledVideos
from ovtr.files import compute_digest, replace_atomically
from ovtr.models.base import TrackingModel


class SavedVideos:
    """One file per video, whose first line is a digest of the model, `settings` and the video."""

    def __init__(
        self, directory: Path, dataset: LabelledVideos, model: TrackingModel, settings: object
    ) -> None:
        self.directory, self.dataset = directory, dataset
        self._fingerprint = compute_fingerprint(model, settings, torch.cuda.is_available())

    def read_records(self, video_index: int) -> bytes | None:
        """Return the saved records, or None if there are none or their digest has changed."""
        path, header = self._get_path(video_index), self._compute_header(video_index)
        content = path.read_bytes() if path.is_file() else b""
        return content.removeprefix(header) if content.startswith(header) else None

    def write_records(self, video_index: int, records: bytes) -> None:
        with replace_atomically(self._get_path(video_index)) as partial_path:
            partial_path.write_bytes(self._compute_header(video_index) + records)

    def _get_path(self, video_index: int) -> Path:
        return self.directory / f"{video_index}.jsonl"

    def _compute_header(self, video_index: int) -> bytes:
        video_fingerprint = self.dataset.compute_video_fingerprint(video_index)
        return f'"{compute_digest(self._fingerprint, video_fingerprint)}"\n'.encode()
