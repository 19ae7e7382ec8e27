"""Stage 2: trains the association head on two views of one image, as OVTrack does."""

import torch
from mmdet.registry import MODELS
from mmdet.structures import TrackDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_iou

from ovtr.errors import InputError
from ovtr.models.base import Part
from ovtr.models.govtracker.detection_loss import Losses, flatten_clips, get_detector
from ovtr.models.govtracker.model import GOVTracker

POSITIVE_IOU, NEGATIVE_IOU = 0.7, 0.3
NEGATIVES_PER_POSITIVE = 3
NEGATIVE_MARGIN = 0.1
TRACK_WEIGHT = 0.25


def compute_cosines(first: Tensor, second: Tensor) -> Tensor:
    return F.normalize(first, dim=1) @ F.normalize(second, dim=1).T


def compute_contrastive_losses(dots: Tensor, is_positive: Tensor) -> Tensor:
    """Return multi-positive contrastive losses [A] from `dots` [A, R]. Every row has a positive."""
    positive_weights = is_positive / is_positive.sum(1, keepdim=True)
    return (dots + torch.where(is_positive, positive_weights, 1).log()).logsumexp(1) - (
        dots * positive_weights
    ).sum(1)


def compute_auxiliary_loss(similarity: Tensor, is_positive: Tensor) -> Tensor:
    """Return the mean squared cosine error of all positive pairs and the hardest negative pairs."""
    positive = 1 - similarity[is_positive].clamp(0, 1)
    negative = (similarity[~is_positive] - NEGATIVE_MARGIN).clamp(0, 1)
    hardest = negative.topk(min(len(negative), NEGATIVES_PER_POSITIVE * len(positive))).values
    return torch.cat([positive, hardest]).square().mean()


@MODELS.register_module()
class ConsistencyFocalWeight:
    """Our reconstruction of the paper's consistency-aware focal loss, from its constants alone.

    An anchor's weight falls with its similarity to its positives, in appearance (`beta1`) and in
    semantics (`beta2`). With `alpha=0` all weights are 1, as in OVTrack.
    """

    def __init__(self, beta1: float = 0.7, beta2: float = 0.3, alpha: float = 0.9) -> None:
        self.beta1, self.beta2, self.alpha = beta1, beta2, alpha

    @torch.no_grad()
    def __call__(self, appearance: Tensor, semantic: Tensor, is_positive: Tensor) -> Tensor:
        """Return the anchors' weights [A] from the cosines `appearance` and `semantic` [A, R]."""
        consistency = self.beta1 * appearance.clamp(0, 1) + self.beta2 * semantic.clamp(0, 1)
        return (1 - (consistency * is_positive).sum(1) / is_positive.sum(1)).clamp_min(
            0
        ) ** self.alpha


@MODELS.register_module()
class PairCriterion(nn.Module):
    """Each clip is a key image and a reference image, with up to `num_samples` boxes from each."""

    def __init__(self, weight: Part, num_samples: int = 256) -> None:
        super().__init__()
        self.weight, self.num_samples = MODELS.build(weight), num_samples

    def forward(
        self, model: GOVTracker, clips: list[Tensor], samples: list[TrackDataSample]
    ) -> Losses:
        if any(len(clip) != 2 for clip in clips):
            raise InputError(
                f"PairCriterion requires the dataset's clip_length=2, not {len(clips[0])}"
            )
        detector = get_detector(model).eval()
        clips = [detector.preprocessor.normalize_images(clip) for clip in clips]
        images, objects = flatten_clips(clips, samples)
        with torch.no_grad():
            detections, pyramid = detector.predict_queries(images)
            sampled = [self.sample_boxes(*frame) for frame in zip(detections, objects, strict=True)]
            for boxes in sampled:
                boxes.semantic_embeddings = model.generator.projection(boxes.features).float()
        embeddings = model.association_head(pyramid, [boxes.bboxes for boxes in sampled])
        for boxes, image_embeddings in zip(sampled, embeddings, strict=True):
            boxes.embeddings = image_embeddings
        with torch.autocast(images[0].device.type, enabled=False):
            pairs = list(map(self.compute_pair_losses, sampled[::2], sampled[1::2]))
        return {name: torch.stack([pair[name] for pair in pairs]).mean() for name in pairs[0]}

    def sample_boxes(self, detections: InstanceData, gt_instances: InstanceData) -> InstanceData:
        """Sample detected and ground-truth boxes, with `ids` (-1 for background) and `features`."""
        if not len(gt_instances):
            detections.ids = gt_instances.instances_ids.new_full((len(detections),), -1)
            return detections[:1]
        gt_boxes = detections[box_iou(gt_instances.bboxes, detections.bboxes).argmax(1)]
        gt_boxes.bboxes = gt_instances.bboxes  # with the nearest query's features
        pool = InstanceData.cat([detections, gt_boxes])
        pool = pool[torch.randperm(len(pool), device=detections.scores.device)]
        ious, gt_indices = box_iou(pool.bboxes, gt_instances.bboxes).nan_to_num().max(1)
        pool.ids = torch.where(ious >= POSITIVE_IOU, gt_instances.instances_ids[gt_indices], -1)
        positives = pool[pool.ids >= 0]
        ranks = (positives.ids[:, None] == positives.ids).tril().sum(1)  # round-robin over objects
        positives = positives[ranks.argsort()[: self.num_samples // 2]]
        negative_count = min(
            NEGATIVES_PER_POSITIVE * len(positives), self.num_samples - len(positives)
        )
        return InstanceData.cat([positives, pool[ious < NEGATIVE_IOU][:negative_count]])

    def compute_pair_losses(self, key: InstanceData, reference: InstanceData) -> Losses:
        """`key` and `reference` have `ids`, `embeddings` and `semantic_embeddings`."""
        anchors = key[key.ids >= 0]
        is_positive = anchors.ids[:, None] == reference.ids
        if not is_positive.any():
            return dict.fromkeys(("loss_track", "loss_auxiliary"), key.embeddings.sum() * 0)
        appearance = compute_cosines(anchors.embeddings, reference.embeddings)
        semantic = compute_cosines(anchors.semantic_embeddings, reference.semantic_embeddings)
        dots, rows = anchors.embeddings @ reference.embeddings.T, is_positive.any(1)
        weights = self.weight(appearance[rows], semantic[rows], is_positive[rows])
        return dict(
            loss_track=TRACK_WEIGHT
            * (weights * compute_contrastive_losses(dots[rows], is_positive[rows])).mean(),
            loss_auxiliary=compute_auxiliary_loss(appearance, is_positive),
        )
