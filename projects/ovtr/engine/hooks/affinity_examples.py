"""The hook that collects `AffinityTracker`'s training examples with its present weights."""

from itertools import count

import numpy as np
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from ovtr.engine.parameters import unwrap_model

ORACLE_CLIP_COUNT = 15  # tracked by their labels, as the first examples of an untrained network
REVISION_START, COLLECTION_STOP = 0.25, 0.8  # as ratios of the training's iterations


@HOOKS.register_module()
class CollectExamplesHook(Hook):
    """Tracks a clip of an `AffinityClips` dataset every `interval` iterations.

    Training starts with `initial_clips` of them. From random weights, the revision network joins
    once the matching network, whose logits it corrects, has learned.
    """

    priority = "LOW"  # after RecordProposalsHook

    def __init__(self, interval: int = 5, initial_clips: int = ORACLE_CLIP_COUNT) -> None:
        self.interval, self.initial_clips = interval, initial_clips

    def before_train(self, runner: Runner) -> None:
        self._rng = np.random.default_rng([runner.seed, runner.rank, runner.iter])
        # A resumed run has lost its buffers.
        clip_count = self.initial_clips + runner.iter // self.interval
        for index in count():
            if index >= clip_count and runner.train_dataloader.dataset.buffers["match"]:
                break
            self._collect_examples(runner)

    def after_train_iter(self, runner: Runner, *args: object, **kwargs: object) -> None:
        is_collecting = runner.iter < COLLECTION_STOP * runner.max_iters
        if is_collecting and runner.iter > 10 * self.interval and runner.iter % self.interval == 0:
            self._collect_examples(runner)

    def _collect_examples(self, runner: Runner) -> None:
        tracker = unwrap_model(runner).tracker
        matcher, progress = tracker.create_matcher(), runner.iter / runner.max_iters
        scorers = (
            matcher.match_scorer if tracker.has_weights or progress > 0 else None,
            matcher.revision_scorer if tracker.has_weights or progress >= REVISION_START else None,
        )
        runner.train_dataloader.dataset.collect_examples(scorers, self._rng)
