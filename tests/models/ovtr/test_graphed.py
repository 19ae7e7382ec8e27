"""The padded frame, and its replay, against the plain step."""

import copy
import pickle

import numpy as np
import pytest
import torch
from ovtr_tiny import CLASSES, build_tiny_model
from sessions import ImageSession
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from ovtr.models.ops import cuda_graph
from ovtr.structures.vocabulary import Vocabulary

FRAMES = np.random.default_rng(0).integers(0, 256, (8, 64, 80, 3), dtype=np.uint8)
OPTIONS = dict(
    decoder=dict(category_isolation=dict(ratio=1.5), content_isolation=True),
    tracker=dict(iou_thr=0.2, max_misses=2, max_tracks=12),
)


def build_tuned_model(model_type, **options):
    model = build_tiny_model(type=model_type, **OPTIONS, **options)
    model.tune_for_inference(torch.float32)
    return model, model.embed(Vocabulary(CLASSES))


def record_steps(model, prompts):
    """Alternate two videos. The threshold first rejects all queries, and then accepts a few."""
    sessions, steps = [ImageSession(model, prompts) for _ in range(2)], []
    for index, frame in enumerate(FRAMES):
        session = sessions[index % 2]
        state = session.state
        if index in (0, 2):
            model.set_score_thr(round(0.4 * state.best_score, 3) if index else 1.0)
        tracks = session.track_image(frame, index)
        fields = {
            name: state.tracks[name] for name in ("ids", "misses", "labels", "boxes", "content")
        }
        steps.append(
            dict(
                fields,
                reported=torch.from_numpy(tracks.ids),
                best=state.best_score,
                n=state.next_id,
            )
        )
    return steps


def simulate_graph_capture(function):
    """Like a CUDA graph, this runs no Python again, and reads and writes the same tensors."""
    outputs = function()
    graph = make_fx(lambda: list_tensors(function()))()

    def replay_trace():
        for output, value in zip(list_tensors(outputs), graph(), strict=True):
            output.copy_(value)

    return replay_trace, outputs


def list_tensors(outputs):
    return list(outputs[0].values())


@pytest.mark.parametrize("fusion", [None, dict(embed_dim=16, num_heads=2)], ids=["plain", "fusion"])
def test_padded_frame_equals_plain_step(fusion):
    expected = record_steps(*build_tuned_model("OVTR", encoder__fusion=fusion))
    sizes = [len(step["ids"]) for step in expected]
    assert sizes[:2] == [0, 0] and 0 < sizes[2] < 12 and expected[-1]["n"] > sizes[-1]
    torch.testing.assert_close(
        record_steps(*build_tuned_model("GraphedOVTR", encoder__fusion=fusion)), expected
    )


def test_replays_equal_plain_step(monkeypatch):
    captures = []
    monkeypatch.setattr(
        cuda_graph, "capture_graph", lambda f: captures.append(f) or simulate_graph_capture(f)
    )
    model, prompts = build_tuned_model("GraphedOVTR")
    monkeypatch.setattr(cuda_graph, "can_capture", lambda tensor: True)
    torch.testing.assert_close(
        record_steps(model, prompts), record_steps(*build_tuned_model("OVTR"))
    )
    assert len(captures) == 2  # one for each threshold


def test_only_builtin_modules_are_graph_safe():
    class CustomHead(torch.nn.Module):
        pass

    model, _ = build_tuned_model("OVTR", fast_path=True)
    assert model.is_graph_safe
    custom = build_tiny_model(fast_path=True)
    custom.head = CustomHead()
    custom.tune_for_inference(torch.float32)
    assert not custom.is_graph_safe


def test_tuned_model_survives_copy_pickle_and_move():
    model, prompts = build_tuned_model("OVTR")
    expected = record_steps(model, prompts)
    for clone in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        torch.testing.assert_close(record_steps(clone, prompts), expected)
    attributes = [x for module in model.to("meta").modules() for x in vars(module).values()]
    assert not any(isinstance(x, torch.Tensor) and x.is_cpu for x in attributes)


class SyncRecorder(TorchDispatchMode):
    """Records the operations that synchronize with a GPU: reading values, or uploading them."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, tags = operation.overloadpacket.__name__, operation.tags
        if name.startswith("index") and isinstance(args[1], list | tuple):
            synchronizes = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            synchronizes = name == "lift_fresh" or any(
                tag in tags
                for tag in (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
            )
        self.operations += [name] * synchronizes
        return operation(*args, **(kwargs or {}))


def test_padded_frame_never_synchronizes(monkeypatch):
    model, prompts = build_tuned_model("GraphedOVTR")
    session, frame, inside = ImageSession(model, prompts), model._run_padded_frame, SyncRecorder()
    session.track_image(FRAMES[0], 0)
    with SyncRecorder() as outside:
        session.track_image(FRAMES[0], 1)

    def run_recorded(*args, **inputs):
        with inside:
            return frame(*args, **inputs)

    monkeypatch.setattr(model, "_run_padded_frame", run_recorded)
    session.track_image(FRAMES[0], 2)
    assert outside.operations and not inside.operations
