"""Tracking with stand-in weights, against the outputs of the authors' code."""

import functools

import numpy as np
import pytest
import torch
from ovtr_goldens import (
    assert_close,
    build_standin_model,
    get_golden_settings,
    load_golden,
    load_golden_frames,
)
from sessions import ImageSession

from ovtr.models.ops.devices import select_dtype
from ovtr.models.ovtr.context import Context
from ovtr.structures.batched_instances import BatchedInstances
from ovtr.structures.track_state import TrackState


@functools.cache
def load_tuned_model(device="cpu", precision="fp32", **options):
    model = build_standin_model(**options).to(device)
    model.tune_for_inference(select_dtype(precision, torch.device(device)))
    return model, model.embed(None)


@functools.cache
@torch.no_grad()
def encode_golden_frames():
    model, prompts = load_tuned_model()
    return model.encode(model.data_preprocessor.prepare_frames(list(load_golden_frames())), prompts)


@pytest.fixture(scope="module", autouse=True)
def clear_model_cache():
    yield
    load_tuned_model.cache_clear()
    encode_golden_frames.cache_clear()


def apply_golden_settings(model, name):
    settings = get_golden_settings(name)
    isolation = dict(ratio=settings["isolation_ratio"]) if settings["category_isolation"] else None
    model.decoder.category_isolation = isolation
    model.decoder.content_isolation = settings["content_isolation"]
    thresholds = (settings[f"{prefix}_threshold"] for prefix in ("birth", "keep", "iou"))
    model.tracker = type(model.tracker)(
        *thresholds, settings["miss_tolerance"], settings["max_tracks"]
    )


def assert_same_tracks(model, prompts, name):
    session = ImageSession(model, prompts)
    for index, frame in enumerate(load_golden_frames()):
        tracks, state = session.track_image(frame, index), session.state
        expected = {key[3:]: x for key, x in load_golden(name).items() if key[:2] == f"f{index}"}
        assert tracks.ids.tolist() == expected["ids"].tolist()
        assert tracks.labels.tolist() == expected["labels"].tolist()
        assert_close(tracks.scores, expected["scores"], 1e-4)
        assert_close(tracks.boxes, expected["boxes"], 1e-2)
        for field in ("ids", "misses", "labels", "scores"):
            assert_close(state.tracks[field], expected[f"live_{field}"], 1e-4)


@pytest.mark.processor
@pytest.mark.parametrize("name", ["full", "lite", "tight", "content"])
def test_tracks_match_goldens(name, monkeypatch):
    (model, prompts), results = load_tuned_model(), iter(encode_golden_frames())
    monkeypatch.setattr(model, "encode", lambda *args: [next(results)])
    apply_golden_settings(model, name)
    assert_same_tracks(model, prompts, name)


@pytest.mark.gpu
@pytest.mark.parametrize("fast_path", [False, True])
@pytest.mark.parametrize("name", ["full", "lite", "tight", "content"])
def test_gpu_tracks_match_goldens(fast_path, name):
    model, _ = load_tuned_model("cuda", fast_path=fast_path)
    apply_golden_settings(model, name)
    assert_same_tracks(model, model.embed(None), name)  # new prompts, so a new graph
    assert bool(model.graph_cache.graphs) == fast_path
    assert torch.backends.cudnn.allow_tf32  # PyTorch's default is back


@pytest.mark.parametrize(("config", "name"), [("r50", "full"), ("lite_r50", "lite")])
def test_configs_match_golden_settings(config, name):
    from ovtr.apis.configs import load_config

    model, model_config = load_tuned_model()[0], load_config(f"ovtr_{config}_lvis").model
    apply_golden_settings(model, name)
    assert dict(type="QueryLifeCycle", **vars(model.tracker)) == model_config.tracker
    assert model.decoder.content_isolation == model_config.decoder.content_isolation
    ratios = [
        (x.category_isolation or {}).get("ratio") for x in (model.decoder, model_config.decoder)
    ]
    assert ratios[0] == ratios[1]


def test_encoder_matches_goldens():
    expected = load_golden("full")
    assert_close(encode_golden_frames()[0].text[0, ::32], expected["f0/text"], 5e-4)
    assert_close(encode_golden_frames()[0].memory[0, ::16], expected["f0/memory"], 5e-4)
    for index, frame in enumerate(encode_golden_frames()):
        actual, expected_index = frame.proposals.index[0], expected[f"f{index}/proposal_index"]
        inner = ~frame.grid.border[0, actual].numpy()  # border tokens tie
        assert actual[inner].tolist() == expected_index[inner].tolist()


@torch.no_grad()
def test_decoder_layers_and_updater_match_goldens():
    (model, prompts), state = load_tuned_model(), TrackState()
    apply_golden_settings(model, "full")
    model.step(encode_golden_frames()[0], prompts, state)
    expected = {key[3:]: x for key, x in load_golden("full").items() if key[:2] == "f1"}
    context, rows = (
        Context(encode_golden_frames()[1], BatchedInstances.from_instance_data(state.tracks)),
        expected["rows"].astype(int),
    )
    outputs = model.decode_queries(context)
    for depth, output in enumerate(outputs):
        assert_close(output.boxes[0], expected[f"dec{depth}/boxes"], 5e-5)
        assert_close(output.logits[0, rows, ::8], expected[f"dec{depth}/logits"], 5e-4)
        assert_close(output.ofa[0, rows, ::4], expected[f"dec{depth}/ofa"], 5e-4)
        if depth:
            context.previous = outputs[depth - 1]
            blocked = ~model.decoder.build_attention_mask(context.build_queries(), context)[
                0
            ].numpy()
            mask = np.unpackbits(expected[f"dec{depth}/mask"], axis=1, count=len(blocked))
            assert (blocked != mask).sum() <= 10 < mask.sum()
    state.frame = 1
    model.step(encode_golden_frames()[1], prompts, state)
    assert_close(state.tracks.content, expected["updater_content"], 5e-4)


@pytest.mark.processor
@pytest.mark.parametrize(
    ("device", "fast_path"),
    [("cpu", False), *(pytest.param("cuda", on, marks=pytest.mark.gpu) for on in (False, True))],
)
@torch.no_grad()
def test_half_precision_is_close_on_recorded_proposals(device, fast_path):
    (model, prompts), expected = (
        load_tuned_model(device, "half", fast_path=fast_path),
        load_golden("full"),
    )
    recorded = torch.tensor(expected["f0/proposal_index"], device=device).long()[None]
    model.encoder.selector.select_indices = lambda scores: recorded
    images = model.data_preprocessor.prepare_frames(list(load_golden_frames()[:1]))
    output = model.decode_queries(Context(*model.encoder.encode_frames(images, prompts)))[-1]
    assert_close(output.logits[0].amax(1).sigmoid(), expected["f0/query_scores"], 0.02)
    assert_close(output.boxes[0], expected["f0/query_boxes"], 0.02)
    session = ImageSession(model, prompts)
    tracks = [session.track_image(load_golden_frames()[time], time) for time in (0, 1)]
    assert len(tracks[1]) > 0
