"""Writing checkpoints atomically, with the metadata needed to rebuild the model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.fileio import LocalBackend, register_backend
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import Runner

from ovtr.checkpoints.compatibility import get_embedding_table
from ovtr.checkpoints.description import CheckpointInfo, encode_metadata
from ovtr.engine.parameters import unwrap_model
from ovtr.errors import InputError
from ovtr.files import replace_atomically

BACKEND_NAME = "ovtr_atomic"


@HOOKS.register_module()
class SafeCheckpointHook(Hook):
    """Makes every `CheckpointHook` write atomically, and delete old files only after writing.

    It also rejects non-finite weights, and stores the config, the classes and the text embeddings.
    """

    priority = "LOWEST"

    def __init__(self) -> None:
        self._backends: list[_AtomicBackend] = []

    def before_train(self, runner: Runner) -> None:
        for hook in runner.hooks:
            if isinstance(hook, CheckpointHook) and type(hook.file_backend) is LocalBackend:
                hook.backend_args = dict(backend=BACKEND_NAME)
                hook.file_backend = _AtomicBackend(hook.out_dir)
                self._backends.append(hook.file_backend)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        for name, tensor in checkpoint["state_dict"].items():
            if not tensor.isfinite().all():
                raise InputError(
                    f"stopped at step {runner.iter + 1}, with checkpoints intact: NaN or infinity "
                    f"in {name}; lower the learning rate, or omit --amp"
                )
        info = encode_metadata(build_checkpoint_info(runner))
        checkpoint["meta"].update(ovtr=info, schedule=describe_schedule(runner))
        if table := get_embedding_table(unwrap_model(runner)):
            tensors, metadata = replace(table, image=None).to_file_content()
            checkpoint["state_dict"].update(tensors)
            checkpoint["meta"].update(metadata)

    def after_train_epoch(self, runner: Runner) -> None:
        for backend in self._backends:
            backend.flush_removals()

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        self.after_train_epoch(runner)

    def after_val(self, runner: Runner) -> None:
        self.after_train_epoch(runner)


@register_backend(BACKEND_NAME, force=True)
class _AtomicBackend(LocalBackend):
    """Writes atomically, and defers removals until `flush_removals`."""

    def __init__(self, directory: str = ".") -> None:
        self.directory = Path(directory)
        self.pending_removals: dict[Path, int] = {}  # each file's modification time

    def put(self, obj: bytes, filepath: str | Path) -> None:
        with replace_atomically(Path(filepath)) as partial_path:
            partial_path.write_bytes(obj)

    def remove(self, filepath: str | Path) -> None:
        # A resumed checkpoint can name any path as its previous best checkpoint.
        if (path := Path(filepath)).parent == self.directory:
            self.pending_removals[path] = path.stat().st_mtime_ns

    def rmtree(self, dir_path: str | Path) -> None:
        """Do nothing: our checkpoints are never directories."""

    def flush_removals(self) -> None:
        while self.pending_removals:
            path, modification_time = self.pending_removals.popitem()
            if path.stat().st_mtime_ns == modification_time:  # else a new file has this name
                path.unlink()


def build_checkpoint_info(runner: Runner) -> CheckpointInfo:
    classes = getattr(runner.train_dataloader.dataset, "metainfo", {}).get("classes", ())
    return CheckpointInfo.from_config(runner.cfg.model, runner.cfg.get("inference", {}), classes)


def describe_schedule(runner: Runner) -> str:
    """Return a string that changes whenever the learning-rate schedule does."""
    return repr((runner.cfg.get("param_scheduler"), runner.max_iters))
