"""The default model's stages behind a detector of red patches, and videos of such patches."""

import functools

import av
import cv2
import numpy as np
import torch
from mmengine.structures import InstanceData

from ovtr.apis.configs import load_config
from ovtr.models.building import catch_build_errors
from ovtr.models.detectors.base import Detector
from ovtr.models.text.base import Prompts
from ovtr.tracking.sampling import VideoInfo
from ovtr.tracking.session import TrackingSession
from ovtr.video.frames import Frame

from mmdet.registry import MODELS  # isort: skip  (it needs ovtr.models first)

FPS = 25


@MODELS.register_module(force=True)
class BlobDetector(Detector):
    """It misses objects under 2.5% of its view, as a network does. Tests may replace `score`."""

    def __init__(self):
        super().__init__()
        self.views, self.score = [], lambda frame, left: 0.9

    def embed(self, vocabulary):
        return Prompts(("blob",), torch.zeros(1, 1))

    def forward(self, views, prompts):
        self.views += [(view.frame, view.window) for view in views]
        return list(map(self.detect, views))

    def detect(self, view):
        mask = cv2.inRange(view.rgb, (150, 0, 0), (255, 110, 110))
        stats = cv2.connectedComponentsWithStats(mask)[2][1:, :4].astype(np.float32)
        stats[:, 2:] += stats[:, :2]
        boxes = torch.from_numpy(stats) / torch.tensor(mask.shape[::-1] * 2)
        boxes = boxes[(boxes[:, 2:] - boxes[:, :2]).prod(1).sqrt() > 0.025]
        scores = torch.tensor([self.score(view.frame, left) for left in boxes[:, 0].tolist()])
        labels = torch.zeros(len(boxes), dtype=torch.long)
        return InstanceData(bboxes=boxes, scores=scores.float(), labels=labels)


def build_blob_model(**changes):
    settings = dict(
        _load_default_model_config(), detector=dict(type="BlobDetector"), criterion=None
    )
    with catch_build_errors("the model"):
        return MODELS.build(settings | changes).eval()


@functools.cache
def _load_default_model_config():
    return load_config("ovtr_owlvit").model.to_dict()


@functools.cache
def create_texture(width, height):
    noise = np.random.default_rng(0).integers(0, 100, (height // 5 + 1, width // 5 + 1), np.uint8)
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC).clip(0, 100)


def draw_blobs(boxes, size=(320, 180), pan=0):
    """Textured red boxes on textured ground, which is moved `pan` pixels to the left."""
    image = np.repeat(
        create_texture(size[0] + 600, size[1])[:, pan : pan + size[0], None] + 30, 3, 2
    )
    for x1, y1, x2, y2 in np.rint(boxes).astype(int).reshape(-1, 4).tolist():
        patch = create_texture(400, 400)[: y2 - y1, max(-x1, 0) : max(size[0] - x1, 0)][
            :, : max(x2 - max(x1, 0), 0)
        ]
        region = image[y1:y2, max(x1, 0) : max(x1, 0) + patch.shape[1]]
        region[:] = np.stack([patch + 155, patch, patch], -1)
    return image


def create_frames(images):
    for index, rgb in enumerate(images):
        yield Frame(index, index / FPS, 1 / FPS, av.VideoFrame.from_ndarray(rgb, "rgb24"))


def track_stream(model, images, **options):
    prompts = model.embed(None)
    video = VideoInfo(fps=FPS)
    session = TrackingSession(model, lambda: prompts, video, return_frames=False, **options)
    return (tracks for _, tracks in session.track_frames(create_frames(images)))


def track_images(model, images, **options):
    return list(track_stream(model, images, **options))


def collect_ids(results):
    return sorted({track_id for tracks in results for track_id in tracks.ids.tolist()})
