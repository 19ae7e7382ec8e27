"""mmdet's detectors, from its own configs. Their weights are random, and their inputs small."""

import copy
import pickle

import numpy as np
import pytest
import torch
from by_detection import build_model
from mmdet.apis import inference_detector
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmengine.runner import load_checkpoint
from owl import read_street_frames
from torchvision.ops import box_iou

from ovtr import InputError, Tracker
from ovtr.apis.inference import init_model
from ovtr.models.detectors.mmdet import MMDetDetector, build_detector, run_torchvision_nms
from ovtr.structures.key_frame import View

RTMDET = "mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py"
FASTER_RCNN = "mmdet::faster_rcnn/faster-rcnn_r18_fpn_8xb8-amp-lsj-200e_coco.py"
SMALL = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(128, 128), keep_ratio=True),
    dict(type="Pad", size=(128, 128), pad_val=dict(img=(114, 114, 114))),
    dict(type="PackDetInputs"),
]
BYTE = dict(type="ByteTracker", birth_thr=1e-3)


def load_model_settings(name):
    """Return `_base_.model` of a config that inherits from `name`."""
    return Config.fromstring(f"_base_ = {name!r}", ".py").model


@pytest.fixture(scope="module")
def rgb():
    return read_street_frames(120)[0]


@pytest.fixture(scope="module")
def rtmdet_checkpoint(tmp_path_factory):
    """A checkpoint of RTMDet with two classes, as mmdet's Runner writes them, and its settings."""
    torch.manual_seed(0)
    settings = load_model_settings(RTMDET)
    settings.bbox_head.num_classes, settings.test_cfg.max_per_img = 2, 5
    network = build_detector(settings).network
    torch.nn.init.constant_(network.bbox_head.rtm_reg[0].bias, 2)
    torch.nn.init.constant_(network.bbox_head.rtm_cls[0].bias, 2)
    path = tmp_path_factory.mktemp("rtmdet") / "epoch_1.pth"
    meta = dict(dataset_meta=dict(classes=("Forklift", "pallet")))
    torch.save(dict(state_dict=network.state_dict(), meta=meta), path)
    return str(path), dict(settings, pipeline=SMALL)


@pytest.mark.parametrize("name", [RTMDET, FASTER_RCNN])
def test_boxes_match_mmdet_inference(name, rgb):
    torch.manual_seed(0)
    changes = dict(test_cfg=dict(rpn=dict(max_per_img=20), rcnn=dict(score_thr=0.0)))
    changes = changes if name == FASTER_RCNN else None
    detector = MMDetDetector(name, changes, pipeline=SMALL)
    if name == RTMDET:
        torch.nn.init.constant_(detector.network.bbox_head.rtm_reg[0].bias, 2)
    [detections] = detector([View(rgb)], prompts := detector.embed(None))
    detector.network.cfg = Config(dict(test_dataloader=dict(dataset=dict(pipeline=SMALL))))
    with DefaultScope.overwrite_default_scope("mmdet"):
        reference = inference_detector(detector.network, rgb[..., ::-1].copy()).pred_instances
    reference = reference[(reference.bboxes[:, 2:] > reference.bboxes[:, :2]).all(1)]
    # One box can have several classes there. Only its best one is kept here.
    is_rival = torch.ones(len(reference), len(reference)).tril(-1).bool()
    is_rival &= reference.labels != reference.labels[:, None]
    reference = reference[~(is_rival & (box_iou(reference.bboxes, reference.bboxes) > 0.8)).any(1)]
    assert len(detections) > 5 and prompts.names[:2] == ("person", "bicycle")
    torch.testing.assert_close(
        detections.bboxes * torch.tensor(rgb.shape[1::-1] * 2), reference.bboxes
    )
    torch.testing.assert_close(detections.scores, reference.scores)
    assert detections.labels.tolist() == reference.labels.tolist()


def test_nms_returns_the_best_distinct_boxes_with_scores():
    torch.manual_seed(0)
    corners = torch.rand(60, 2) * 20
    boxes, scores = torch.cat([corners, corners + 10], 1), torch.rand(60)
    boxes_with_scores, rows = run_torchvision_nms(
        boxes, scores, 0.5, score_threshold=0.3, max_num=6
    )
    assert len(rows) == 6 and torch.equal(
        boxes_with_scores, torch.column_stack([boxes, scores])[rows]
    )
    assert box_iou(boxes[rows], boxes[rows]).triu(1).max() <= 0.5 and rows[0] == scores.argmax()


@pytest.mark.parametrize("config", ["rtmdet_queries", "faster_rcnn_ocsort"])
def test_shipped_configs_require_weights(config):
    with pytest.raises(InputError, match=r"no weights for .* give a checkpoint"):
        Tracker(config=f"by_detection/{config}")


def test_mmdet_type_is_wrapped_and_uses_stored_class_names(rtmdet_checkpoint, rgb):
    path, settings = rtmdet_checkpoint
    model = build_model(dict(settings, checkpoint=path), "queries")
    tracks = Tracker(model=model).update(rgb)
    assert len(tracks) > 0 and set(tracks.names) <= {"forklift", "pallet"}
    pretrained = dict(type="Pretrained", checkpoint=path)
    unpickled = pickle.loads(
        pickle.dumps(build_model(dict(settings, init_cfg=pretrained), "queries"))
    )
    assert np.array_equal(Tracker(model=unpickled).update(rgb).boxes, tracks.boxes)
    with pytest.raises(InputError, match='"dog" is none'):
        Tracker("dog", model=model)


def test_weights_may_come_as_the_model_s_checkpoint_or_by_mmengine(rtmdet_checkpoint, rgb):
    path, settings = rtmdet_checkpoint
    expected = build_model(dict(settings, checkpoint=path), "queries")
    cfg = copy.deepcopy(expected.cfg)
    cfg.model.detector.checkpoint = None
    from_checkpoint = init_model(cfg, path)
    loaded = MODELS.build(cfg.model)
    with pytest.raises(InputError, match=r"no weights for .* detector.backbone"):
        Tracker(model=loaded).update(rgb)
    load_checkpoint(loaded.detector, path)
    loaded.init_weights()  # as the Runner does
    for model in (from_checkpoint, loaded):
        assert model.get_missing_weights() == []
        torch.testing.assert_close(model.state_dict(), expected.state_dict())


def test_class_names_are_read_from_the_checkpoint_argument(rtmdet_checkpoint):
    path, settings = rtmdet_checkpoint
    cfg = build_model(dict(settings, checkpoint="random"), BYTE).cfg
    assert init_model(cfg, path).embed(None).names == ("forklift", "pallet")
    cfg.model.detector.classes = ["truck", "box"]
    assert init_model(cfg, path).embed(None).names == ("truck", "box")


def test_pipeline_that_loads_float_images_runs(rgb):
    detector = MMDetDetector("mmdet::centernet/centernet_r18_8xb16-crop512-140e_coco.py")
    torch.nn.init.constant_(detector.network.bbox_head.wh_head[-1].bias, 5)
    [detections] = detector([View(rgb[:64, :96])], detector.embed(None))
    assert len(detections) > 0


def test_random_checkpoint_is_accepted(rtmdet_checkpoint, rgb):
    model = build_model(dict(rtmdet_checkpoint[1], checkpoint="random"), BYTE)
    assert Tracker("class 1", model=model).update(rgb).frame == 0


def test_mismatched_weights_and_class_names_are_rejected(rtmdet_checkpoint):
    with pytest.raises(InputError, match="does not fit this RTMDet"):
        MMDetDetector(RTMDET, checkpoint=rtmdet_checkpoint[0])
    with pytest.raises(InputError, match="num_classes=80, but got 1 class names"):
        MMDetDetector(RTMDET, classes=["dog"])
    with pytest.raises(InputError, match="cannot read the detector's config"):
        MMDetDetector("mmdet::rtmdet/none.py")


def test_an_operator_that_mmcv_lite_lacks_is_named(rtmdet_checkpoint, rgb):
    settings = copy.deepcopy(rtmdet_checkpoint[1])
    settings["test_cfg"]["nms"] = dict(type="soft_nms", iou_threshold=0.5)
    with pytest.raises(InputError, match=r"RTMDet cannot run: softnms .* needs mmcv"):
        Tracker(model=build_model(dict(settings, checkpoint=rtmdet_checkpoint[0]), BYTE)).update(
            rgb
        )
