"""The videos that one browser tab has open."""

from pathlib import Path
from typing import Any

from ovtr.app.model_pool import ModelPool
from ovtr.app.project import Project
from ovtr.video.source import Source


class Workspace:
    """Starts with `source`, if there is one. Its files go to subdirectories of `directory`."""

    def __init__(self, pool: ModelPool, directory: Path, source: Source | None) -> None:
        self._pool, self._directory = pool, directory
        self.projects: list[Project] = []
        self.selected_index = 0
        if source:
            self.add_video(source)

    def add_video(self, source: Source) -> None:
        self.projects.append(Project(source, self._pool, self._directory))
        self.selected_index = len(self.projects) - 1

    def describe_state(self) -> dict[str, Any]:
        index = self.selected_index
        return dict(
            video_names=[project.name for project in self.projects],
            selected_index=index,
            project=self.projects[index].describe_state() if self.projects else None,
        )
