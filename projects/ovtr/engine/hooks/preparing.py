"""Hooks that run before training, and need both the model and the dataset."""

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from ovtr.engine.parameters import unwrap_model


@HOOKS.register_module()
class FitStatisticsHook(Hook):
    """Fits the buffers of a `GroundedNameGenerator` to the texts of `NamingBatches`."""

    def before_train(self, runner: Runner) -> None:
        dataset = runner.train_dataloader.dataset
        unwrap_model(runner).generator.fit_statistics(
            dataset.texts, dataset.embeddings, dataset.prior
        )


@HOOKS.register_module()
class RecordProposalsHook(Hook):
    """Runs the loaded model's detector on the videos of `VideoProposalClips`."""

    def before_train(self, runner: Runner) -> None:
        inference = runner.cfg.get("inference", {})
        runner.train_dataloader.dataset.record(unwrap_model(runner), inference)
