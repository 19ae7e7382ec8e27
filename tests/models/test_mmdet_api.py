"""mmdet's own functions for tracking, on our configs."""

import runpy
import sys
from pathlib import Path

import ovtr.engine  # noqa: F401  # isort: skip
import numpy as np
import pytest
from by_detection import FRAME, build_model, write_detections
from mmdet.apis import inference_mot, init_track_model
from mmdet.registry import VISUALIZERS
from mmdet.structures import DetDataSample, TrackDataSample
from owl import read_street_frames
from PIL import Image
from squares import write_clip

from ovtr import InputError, Tracker
from ovtr.apis.configs import find_config

DEMO = Path(__file__).parents[2] / "demo/mot_demo.py"


def build_mmdet_model(name, **options):
    options = {key.replace("__", "."): value for key, value in options.items()}
    return init_track_model(str(find_config(name)), device="cpu", cfg_options=options)


def get_drawn_texts(model, rgb, result, path):
    """Draw as mmdet's demo does. Returns the texts on the picture."""
    visualizer = VISUALIZERS.build(dict(model.cfg.visualizer, name=str(path)))
    visualizer.dataset_meta = model.dataset_meta
    visualizer.add_datasample("mot", rgb, result[0], draw_gt=False, out_file=str(path))
    assert (np.asarray(Image.open(path)) != rgb).any()
    return {text.get_text().partition("\n")[0] for text in visualizer.ax_save.texts}


def test_inference_mot_gives_the_tracks_of_our_api_and_the_visualizer_their_names(tmp_path):
    model, frames = (
        build_mmdet_model("ovtr_owlvit", model__texts="bicycle, car"),
        read_street_frames(120, 121),
    )
    assert model.dataset_meta["classes"] == ["bicycle", "car"]
    tracker = Tracker(model=model)
    for index, rgb in enumerate(frames):
        result = inference_mot(model, rgb[..., ::-1], frame_id=index, video_len=2)
        instances, expected = result[0].pred_track_instances, tracker.update(rgb)
        assert len(instances) > 0 and instances.instances_id.tolist() == expected.ids.tolist()
        np.testing.assert_allclose(instances.bboxes, expected.boxes, atol=0.1)
    assert get_drawn_texts(model, rgb, result, tmp_path / "a.png") == set(expected.names)


def test_generated_names_reach_the_visualizer(tmp_path):
    model, [rgb] = build_mmdet_model("govtracker_owlvit"), read_street_frames(121)
    meta = model.dataset_meta  # which mmdet's demo hands on before the first frame
    result = inference_mot(model, rgb[..., ::-1], 0, 1)
    assert model.dataset_meta is meta
    assert {"person", "car"} <= get_drawn_texts(model, rgb, result, tmp_path / "a.png")


def test_frame_0_starts_a_video(tmp_path):
    write_detections(tmp_path / "d.txt", [[[9, 9, 20, 20, 0.9]], [[99, 50, 20, 20, 0.9]]])
    model = build_mmdet_model(
        "by_detection/public_queries",
        model__detector__path=str(tmp_path / "d.txt"),
        model__tracker=dict(_delete_=True, type="ByteTracker"),
    )
    results = [inference_mot(model, FRAME, index, 2)[0] for index in (0, 1, 0, 1)]
    assert [r.pred_track_instances.instances_id.item() for r in results] == [0, 1, 0, 1]


def test_a_sample_s_text_is_one_word(tmp_path):
    model = build_model(write_detections(tmp_path / "d.txt", [[[9, 9, 20, 20, 0.9]]]), "queries")
    sample = TrackDataSample(texts="ball", video_data_samples=[DetDataSample()])
    [result] = model.test_step(dict(inputs=[[FRAME]], data_samples=[sample]))
    assert result[0].pred_track_instances.names == ["ball"]
    sample = TrackDataSample(texts="ball, cup", video_data_samples=[DetDataSample()])
    with pytest.raises(InputError, match=r"model\.texts"):
        model.test_step(dict(inputs=[[FRAME]], data_samples=[sample]))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--detector none.pth", "none.pth"),
        ("--detector a.pth --checkpoint b.pth", "not allowed with"),
        ("--reid a.pth", "re-identification"),
    ],
)
def test_our_demo_knows_mmdet_s_arguments_for_weights(flags, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_clip("a.mp4", 2)
    line = f"demo a.mp4 by_detection/rtmdet_queries --out o.mp4 {flags}"
    monkeypatch.setattr(sys, "argv", line.split())
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(DEMO), run_name="__main__")
    assert stop.value.code != 0 and cause in capsys.readouterr().err
