"""The base class of our models: it loads checkpoints and records which tensors lack weights."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, Self

from mmdet.models.mot import BaseMOTModel
from mmdet.registry import MODELS
from mmdet.structures import TrackDataSample
from mmdet.utils import OptConfigType, OptMultiConfig
from mmengine.optim import OptimWrapper
from torch import Tensor

from ovtr.checkpoints.compatibility import check_compatibility, find_pretrained_mismatch
from ovtr.checkpoints.weights import Weights, describe_tensors, is_in_modules, read_weights
from ovtr.errors import InputError
from ovtr.paths import WEIGHTS

logger = logging.getLogger("ovtr")

StateDict = dict[str, Tensor]
RANDOM = "random"
BATCH_COUNTERS = "*.num_batches_tracked"  # optional in every checkpoint


class WholeVideo(Protocol):
    """An item of a validation or test set, which streams its frames through a model."""

    def predict(self, model: Any) -> TrackDataSample: ...


class CheckpointedModel(BaseMOTModel):
    """A model that raises instead of tracking with tensors that were neither loaded nor trained.

    All weights are loaded through `load_state_dict`, whose pre-hook converts and records the keys.
    Submodules whose `has_weights` is true load their own weights.

    Args:
        weights: The initial weights: a file that ships with ovtr, a path, a URL or "random". A
            subclass calls `load_initial_weights` as the last statement of its constructor.
    """

    takes_words = True  # false if the model generates class names
    settings: dict[str, Any]  # the config that the model was built from

    def __new__(cls, *args: Any, weights: str | None = None, **settings: Any) -> Self:
        model = super().__new__(cls)
        names = [name for name, registered in MODELS.module_dict.items() if registered is cls]
        model.settings = dict(settings, type=names[0] if names else cls.__name__)
        return model

    def __init__(
        self,
        data_preprocessor: OptConfigType = None,
        init_cfg: OptMultiConfig = None,
        weights: str | None = None,
    ) -> None:
        if isinstance(data_preprocessor, dict):  # mmengine needs a default scope to find it
            data_preprocessor = MODELS.build(data_preprocessor)
        super().__init__(data_preprocessor, init_cfg)
        self.initial_weights = weights
        self.weight_files: list[Path] = []
        self._missing_keys: set[str] | None = None  # None until `load_initial_weights`
        self._skip_reason = ""  # why `initial_weights` were not loaded
        self.register_load_state_dict_pre_hook(_convert_and_record_keys)

    def convert_weights(self, state: StateDict) -> StateDict:
        """Return `state` with the keys of another project's checkpoint renamed to ours."""
        return state

    def load_initial_weights(self) -> None:
        """Load the tensors of `initial_weights` that match by key and shape; others are missing."""
        source = self.initial_weights
        self._missing_keys = set() if source == RANDOM else set(self.state_dict())
        if source is None or source == RANDOM:
            return
        weights = read_weights(WEIGHTS / source if (WEIGHTS / source).is_file() else source)
        if weights.info and (names := find_pretrained_mismatch(weights.info.model, self.settings)):
            self._skip_reason = f" ({source} was trained with {names[0]}, not {names[1]})"
        elif state := _select_matching(self.convert_weights(weights.tensors), self.state_dict()):
            self.load_state_dict(state, strict=False)
            self.weight_files = [weights.path]

    def load_weights(self, weights: Weights) -> None:
        """Load a checkpoint, which must pass `validate_weights`."""
        self.load_state_dict(self.validate_weights(weights), strict=False)
        self.weight_files.append(weights.path)

    def validate_weights(self, weights: Weights, new_modules: Sequence[str] = ()) -> StateDict:
        """Return the state dict to load from `weights`, or raise `InputError` if they do not match.

        Tensors may be missing only from `new_modules` or, in our own checkpoints, from a whole
        top-level module that the initial weights have filled.
        """
        check_compatibility(self, self.settings, weights, new_modules)
        unfilled_modules = _get_top_modules(self.get_missing_weights())
        state, expected = self.convert_weights(weights.tensors), self.state_dict()
        optional = [*new_modules, BATCH_COUNTERS]
        if weights.info is not None and self.weight_files:
            optional += _get_top_modules(expected) - _get_top_modules(state) - unfilled_modules
        matching, problem = _select_matching(state, expected), f"{weights.path} does not match"
        if keys := [k for k in expected if k not in state and not is_in_modules(k, optional)]:
            raise InputError(f"{problem} the config: it lacks {describe_tensors(keys)}")
        if keys := [key for key in expected if key in state and key not in matching]:
            raise InputError(
                f"{problem} the config: wrong shape in {describe_tensors(keys)}: "
                f"{list(state[keys[0]].shape)}, expected {list(expected[keys[0]].shape)}"
            )
        if keys := [key for key in state if key not in expected]:
            if weights.info is not None and not new_modules:
                raise InputError(f"{problem} the config: unexpected {describe_tensors(keys)}")
            logger.warning("%s: ignoring unexpected %s", weights.path, describe_tensors(keys))
        return matching

    def get_missing_weights(self) -> list[str]:
        """Return the keys of the tensors that still have their random initialization."""
        preloaded = [name for name, m in self.named_modules() if getattr(m, "has_weights", False)]
        optional = [*preloaded, BATCH_COUNTERS]
        return sorted(key for key in self._get_missing_keys() if not is_in_modules(key, optional))

    def require_weights(self) -> None:
        """Raise `InputError` if any tensor was neither loaded nor trained."""
        if self._get_missing_keys() and (keys := self.get_missing_weights()):
            raise InputError(
                f"the model has no weights for {describe_tensors(keys)}{self._skip_reason}; "
                f"give a checkpoint, or set model.weights={RANDOM} to use random weights"
            )
        self._missing_keys = set()

    def mark_trained(self) -> None:
        self._missing_keys = set()

    def init_weights(self) -> None:
        """Apply `init_cfg`, and then reload the initial weights that it may have overwritten."""
        if not self.is_init:
            super().init_weights()
            self.load_initial_weights()

    def train_step(self, data: Any, optim_wrapper: OptimWrapper) -> dict[str, Tensor]:
        self.mark_trained()
        return super().train_step(data, optim_wrapper)

    def test_step(self, data: dict[str, Any] | Sequence[WholeVideo]) -> list[TrackDataSample]:
        """Track `data`: a batch of frames in mmdet's format, or a batch of whole videos."""
        if isinstance(data, dict):
            return super().test_step(data)
        return [video.predict(self) for video in data]

    def val_step(self, data: dict[str, Any] | Sequence[WholeVideo]) -> list[TrackDataSample]:
        return self.test_step(data)

    def _get_missing_keys(self) -> set[str]:
        if self._missing_keys is None:  # the subclass's constructor did not load them
            self.load_initial_weights()
        return self._missing_keys or set()


def _convert_and_record_keys(
    model: CheckpointedModel, state: dict[str, Any], prefix: str, *_: object
) -> None:
    """Pre-hook of `load_state_dict`: convert `state` in place, and update the missing keys."""
    content = {key[len(prefix) :]: state.pop(key) for key in list(state) if key.startswith(prefix)}
    if not content:
        return
    missing_keys = model._get_missing_keys()
    converted = model.convert_weights(Weights.from_content(content).tensors)
    expected = model.state_dict()
    loaded_keys = _select_matching(converted, expected).keys()
    if expected and not loaded_keys:
        raise InputError(f"the checkpoint contains no weights of this {type(model).__name__}")
    # A tensor with the wrong shape in the checkpoint counts as missing, even if it was loaded.
    model._missing_keys = (missing_keys | converted.keys()) & expected.keys() - loaded_keys
    state.update((prefix + key, tensor) for key, tensor in converted.items())


def _select_matching(state: StateDict, expected: StateDict) -> StateDict:
    """Return the tensors of `state` whose key and shape are in `expected`."""
    return {k: state[k] for k in expected if k in state and state[k].shape == expected[k].shape}


def _get_top_modules(keys: Iterable[str]) -> set[str]:
    return {key.partition(".")[0] for key in keys}
