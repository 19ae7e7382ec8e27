"""Validation and test loops that track with the same session as `ovtr track`."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmdet.registry import LOOPS, METRICS
from mmengine.runner import BaseLoop, Runner, TestLoop, ValLoop

from ovtr.checkpoints.description import iter_component_configs
from ovtr.datasets.videos.labeled_videos import LabelledVideos
from ovtr.datasets.videos.prediction import Predictor, VideoItem
from ovtr.datasets.videos.samples import build_track_sample
from ovtr.engine.hooks.setup import ModelSetupHook
from ovtr.engine.parameters import unwrap_model
from ovtr.engine.saved_videos import SavedVideos
from ovtr.errors import InputError
from ovtr.evaluation.metric import TrackingMetric
from ovtr.models.building import override_attributes, prepare_for_tracking
from ovtr.structures.tracks import Tracks
from ovtr.video.frames import Frame
from ovtr.visualization.annotator import truncate_text


class _VideoLoop(BaseLoop):
    """Each iteration tracks one video, with a copy of the model under the config's `inference`.

    Args:
        words, only_words: Those of `Predictor`.
        per_source: Maps a directory name in the frames' paths to model attributes to override.
    """

    stage: str

    def __init__(
        self,
        runner: Runner,
        dataloader: dict[str, Any],
        evaluator: Any,
        words: bool | None = None,
        only_words: bool = False,
        per_source: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        if "videos" in runner.cfg:
            dataloader["dataset"].setdefault("data_root", runner.cfg.videos)
        results_prefix = Path(runner.work_dir, "results" if self.stage == "test" else "val_results")
        self.masks = any(metric.get("masks") for metric in find_tracking_metrics(evaluator))
        for metric in find_tracking_metrics(evaluator):
            metric.setdefault("outfile_prefix", str(results_prefix))
        super().__init__(runner, dataloader, evaluator)
        if not any(isinstance(hook, ModelSetupHook) for hook in runner.hooks):
            runner.register_hook(ModelSetupHook())
        self.dataset: LabelledVideos = self.dataloader.dataset
        self.words, self.only_words = words, only_words
        self.per_source = per_source or {}
        for settings in self.per_source.values():
            with override_attributes(unwrap_model(runner), settings):
                pass  # validates the attribute names at startup

    def run(self) -> dict[str, float]:
        self._predictor: Predictor | None = None
        try:
            return super().run()
        finally:
            self._predictor = None

    def run_iter(self, idx: int, data_batch: Sequence[VideoItem]) -> None:
        self.runner.call_hook(f"before_{self.stage}_iter", batch_idx=idx, data_batch=data_batch)
        outputs = [
            build_track_sample(self.dataset, v.index, self.track_video(v.index)) for v in data_batch
        ]
        self.evaluator.process(outputs, data_batch)
        self.runner.call_hook(
            f"after_{self.stage}_iter", batch_idx=idx, data_batch=data_batch, outputs=outputs
        )

    def track_video(self, video: int) -> bytes:
        """Return the records of `video`, and call any `after_{stage}_frame` hooks on its frames."""
        event, predictor = f"after_{self.stage}_frame", self._predictor or self._build_predictor()

        def call_frame_hooks(frame: Frame, tracks: Tracks) -> None:
            self.runner.call_hook(event, video=video, frame=frame, tracks=tracks)

        has_frame_hook = any(hasattr(hook, event) for hook in self.runner.hooks)
        with override_attributes(predictor.model, self._get_source_settings(video)):
            return predictor(video, call_frame_hooks if has_frame_hook else None)

    def _build_predictor(self) -> Predictor:
        """Tune a copy of the model. This runs late, since hooks may swap the weights."""
        model = copy.deepcopy(unwrap_model(self.runner))
        prepare_for_tracking(model, self.runner.cfg.get("inference", {}))
        self._predictor = Predictor(model, self.dataset, self.words, self.only_words, self.masks)
        if self._predictor.has_words:
            words = self.dataset.words
            self.runner.logger.info(f"{len(words)} words: {truncate_text(', '.join(words), 400)}")
        return self._predictor

    def _get_source_settings(self, video: int) -> Mapping[str, Any]:
        labels = self.dataset.labels
        paths = [labels.images[image].file_name or "" for image in labels.spans[video][:1]]
        directories = "/".join([*paths, labels.videos[video].name]).split("/")
        return next((self.per_source[name] for name in directories if name in self.per_source), {})


@LOOPS.register_module()
class VideoValLoop(_VideoLoop, ValLoop):
    """Validates with the same results as `VideoTestLoop`."""

    stage = "val"


@LOOPS.register_module()
class VideoTestLoop(_VideoLoop, TestLoop):
    """Also saves each video's tracks. With `resume`, it reuses those that are still valid."""

    stage = "test"

    def __init__(self, *args: Any, resume: bool = False, **options: Any) -> None:
        super().__init__(*args, **options)
        self.resume = resume

    def run(self) -> dict[str, float]:
        if self.runner.message_hub.get_info("loop_stage") == "train":
            raise InputError("val_cfg.type=VideoTestLoop is invalid; expected VideoValLoop")
        options = [self.words, self.only_words, self.masks, self.per_source]
        settings = [self.runner.cfg.get("inference"), *options]
        directory, model = Path(self.runner.work_dir, "saved_videos"), unwrap_model(self.runner)
        self._saved_videos = SavedVideos(directory, self.dataset, model, settings)
        self._reused_count = 0
        metrics = super().run()
        if self.resume:
            count = f"{self._reused_count} of {len(self.dataloader.sampler)}"
            self.runner.logger.info(f"Reused the saved tracks of {count} videos")
        return metrics

    def track_video(self, video: int) -> bytes:
        records = self._saved_videos.read_records(video) if self.resume else None
        action = "Tracked" if records is None else "Reused the saved tracks of"
        if records is None:
            self._saved_videos.write_records(video, records := super().track_video(video))
        else:
            self._reused_count += 1
        if not self.dataset.labels.is_still_image:
            self.runner.logger.info(f"{action} {self.dataset.labels.videos[video].name}")
        return records


def find_tracking_metrics(evaluator: object) -> list[Any]:
    """Return the configs of `TrackingMetric` and its subclasses in the config `evaluator`."""
    metric_configs = []
    for config in iter_component_configs(evaluator):
        metric_type = config.get("type")
        metric_class = METRICS.get(metric_type) if isinstance(metric_type, str) else metric_type
        if isinstance(metric_class, type) and issubclass(metric_class, TrackingMetric):
            metric_configs.append(config)
    return metric_configs
