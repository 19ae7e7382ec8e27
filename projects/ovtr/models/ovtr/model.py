"""OVTR (Li et al., 2025): open-vocabulary tracking with track queries."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import TrackDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from ovtr.errors import InputError
from ovtr.models.base import Part, TrackingModel
from ovtr.models.layers.deformable_encoder import pad_batch
from ovtr.models.ops.cuda_graph import GraphCache, Outputs
from ovtr.models.ops.deformable_attention import DeformableAttention
from ovtr.models.ovtr.context import Context, Encoded
from ovtr.models.ovtr.foreign_weights import convert_state_dict
from ovtr.models.ovtr.graphed import are_graph_safe, pad_tracks
from ovtr.models.ovtr.instances import DecoderOutput, FrameOutputs, QueryTracks
from ovtr.models.ovtr.life_cycle import compute_best_score
from ovtr.models.ovtr.targets import build_targets
from ovtr.models.ovtr.updater import propagate_queries
from ovtr.models.text.base import Prompts
from ovtr.structures.track_state import TrackState
from ovtr.structures.vocabulary import Vocabulary


@MODELS.register_module()
class OVTR(TrackingModel):
    """Builds the paper's modules from their configs. Other arguments are `TrackingModel`'s.

    Args:
        tracker: The life cycle of the track queries at inference.
        updater: Computes each track's next content. Without it, that is the decoder's output.
        criterion: The losses, and the selection of tracks in training.
        fast_path: On a GPU, use the Triton sampling kernel and, if every module is built in, run
            each frame as a CUDA graph.
    """

    def __init__(
        self,
        text_encoder: Part,
        encoder: Part,
        decoder: Part,
        head: Part,
        tracker: Part,
        updater: Part | None = None,
        criterion: Part | None = None,
        fast_path: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.text_encoder = MODELS.build(text_encoder)
        self.encoder = MODELS.build(encoder)
        self.decoder = MODELS.build(decoder)
        self.head = MODELS.build(head)
        self.tracker = MODELS.build(tracker)
        self.updater = MODELS.build(updater) if updater else None
        self.criterion: Any = MODELS.build(criterion) if criterion else None
        self.fast_path, self.is_graph_safe, self.graph_cache = fast_path, False, GraphCache()
        for module in self.modules():
            if isinstance(module, DeformableAttention):
                module.use_triton = fast_path
        self.load_initial_weights()

    def convert_weights(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return convert_state_dict(state)

    def tune_for_inference(self, dtype: torch.dtype) -> None:
        super().tune_for_inference(dtype)
        networks = filter(None, (self.encoder, self.decoder, self.head, self.updater))
        modules = [module for network in networks for module in network.modules()]
        self.is_graph_safe = are_graph_safe([self, self.tracker, *modules])

    def uses_fixed_shapes(self, images: Tensor) -> bool:
        return self.fast_path and self.is_graph_safe and images.is_cuda

    def embed(self, vocabulary: Vocabulary | None) -> Prompts:
        return self.text_encoder.embed(vocabulary)

    def encode(self, images: Tensor, prompts: Prompts) -> Sequence[Encoded | Tensor]:
        if self.uses_fixed_shapes(images):
            return images.split(1)  # the encoder is part of the graph, so it runs in `step`
        return self.encoder.encode_frames(images, prompts)

    def decode_queries(self, context: Context) -> list[DecoderOutput]:
        """Return every decoder layer's output for one frame."""
        return self.decoder(context, self.head)

    def step(self, encoded: Encoded | Tensor, prompts: Prompts, state: TrackState) -> InstanceData:
        if isinstance(encoded, Tensor):
            tracks = self._run_fixed_shape_step(encoded, prompts, state)
        else:
            previous_tracks = QueryTracks.from_instance_data(state.tracks)
            context = Context(encoded, previous_tracks, prompts)
            output = self.decode_queries(context)[-1]
            tracks = self.tracker.update(output, context, state)
            tracks = propagate_queries(self.updater, output, tracks)
        state.tracks = tracks.to_instance_data()
        return self.tracker.select_visible_tracks(state.tracks, prompts)

    def _run_fixed_shape_step(
        self, image: Tensor, prompts: Prompts, state: TrackState
    ) -> QueryTracks:
        """Return the next tracks from `image` [1, 3, H, W], and update the counters of `state`."""
        inputs = dict(
            image=image,
            next_id=image.new_full((), state.next_id, dtype=torch.long),
            is_first=image.new_full((), state.frame == 0, dtype=torch.bool),
            **pad_tracks(state.tracks, self.tracker.max_tracks, self.encoder.content),
        )
        # The weights' address changes when the model is moved, which invalidates its graphs.
        key = prompts, self.encoder.content.data_ptr(), *vars(self.tracker).values()
        outputs = self.graph_cache.run_graph(
            partial(self._run_padded_frame, prompts), key, **inputs
        )
        new_count, track_count, best_score = outputs.pop("summary").tolist()
        state.next_id += int(new_count)
        state.best_score = max(state.best_score, best_score)
        return QueryTracks(**outputs)[:, : int(track_count)]

    def _run_padded_frame(
        self, prompts: Prompts, image: Tensor, next_id: Tensor, is_first: Tensor, **slots: Tensor
    ) -> Outputs:
        """Return the next track slots, in fixed shapes and without host synchronization."""
        (encoded,) = self.encoder.encode_frames(image, prompts)
        context = Context(encoded, QueryTracks(**slots))
        output = self.decode_queries(context)[-1]
        tracks, new_count = self.tracker.update_slots(output, context.tracks, next_id, is_first)
        summary = torch.stack([new_count, tracks.valid.sum(), compute_best_score(output, prompts)])
        tracks = propagate_queries(self.updater, output, tracks)
        return dict(vars(tracks), summary=summary), encoded.grid

    @torch.no_grad()
    def set_classes(self, metainfo: Mapping[str, Any]) -> None:
        """Embed the training set's `classes`, and pass them to the criterion."""
        if self.criterion is None:
            return
        embeddings = self.text_encoder(list(metainfo["classes"])).to(self.head.bias)
        if embeddings.shape[1] != (text_dims := self.encoder.text_proj.in_features):
            raise InputError(
                f"model.encoder.text_dims={text_dims}, but the text embeddings have width "
                f"{embeddings.shape[1]}"
            )
        self.criterion.set_classes(metainfo, embeddings, self.head.align_dims)

    def loss(
        self, inputs: Sequence[Tensor], data_samples: Sequence[TrackDataSample]
    ) -> dict[str, Tensor]:
        """Return the losses of the clips `inputs`, each [T, 3, H, W]. T and the size may differ."""
        if self.criterion is None:
            return super().loss(inputs, data_samples)
        frame_losses = []
        for length in sorted({len(clip) for clip in inputs}):
            rows = [row for row, clip in enumerate(inputs) if len(clip) == length]
            frame_losses += self._run_clips(
                [inputs[i] for i in rows], [data_samples[i] for i in rows]
            )
        losses = self.criterion.reduce_losses(frame_losses)
        # A clip without tracks skips some modules, but every rank must reduce every gradient.
        zero = 0 * sum(p.flatten()[0] for p in self.parameters() if p.requires_grad)
        return losses | dict(loss_cls=losses["loss_cls"] + zero)

    def _run_clips(
        self, clips: Sequence[Tensor], samples: Sequence[TrackDataSample]
    ) -> list[dict[str, Tensor]]:
        """Track through `clips` of equal length, and return the criterion's losses per frame."""
        criterion, frame_losses, tracks = self.criterion, [], None
        gt_instances = [[frame.gt_instances for frame in s.video_data_samples] for s in samples]
        sampled = criterion.sampler([[frame.labels for frame in clip] for clip in gt_instances])
        for index, categories in enumerate(sampled.to(criterion.text_embeddings.device).unbind(1)):
            images = [clip[index] for clip in clips]
            targets = build_targets([clip[index] for clip in gt_instances], images, categories)
            outputs = self._run_training_frame(
                images, criterion.text_embeddings[categories], tracks
            )
            with torch.autocast(categories.device.type, enabled=False):
                losses, assignment = criterion(outputs, targets)
            frame_losses.append(losses)
            if index < sampled.shape[1] - 1:
                output = outputs.layers[-1]
                tracks = criterion.assigner.select_next_tracks(output.boxes, assignment, targets)
                tracks = tracks and propagate_queries(self.updater, output, tracks)
        return frame_losses

    def _run_training_frame(
        self, images: Sequence[Tensor], text_embeddings: Tensor, tracks: QueryTracks | None
    ) -> FrameOutputs:
        """Run B `images` [3, h, w], each with its sampled `text_embeddings` [B, K, D]."""
        batch, padding = pad_batch(images)
        encoded = self.encoder(batch, text_embeddings, padding)
        return FrameOutputs(
            layers=self.decode_queries(Context(encoded, tracks)),
            tracks=tracks,
            text=encoded.text,
            proposal_logits=self.head.compute_logits(encoded.proposals.features, encoded.text, -1),
            proposal_boxes=encoded.proposals.boxes,
        )


@MODELS.register_module()
class GraphedOVTR(OVTR):
    """`OVTR` that always takes the fixed-shape step: with custom modules, and on any device."""

    def __init__(self, **options: Any) -> None:
        super().__init__(fast_path=True, **options)

    def uses_fixed_shapes(self, images: Tensor) -> bool:
        return True
