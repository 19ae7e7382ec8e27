"""Category information propagation (section 3.4)."""

from mmdet.registry import MODELS
from torch import Tensor, nn

from ovtr.errors import InputError
from ovtr.models.layers.transformer import Attention, FeedForward, build_padding_mask
from ovtr.models.ovtr.instances import DecoderOutput
from ovtr.structures.batched_instances import BatchedInstances


@MODELS.register_module()
class CategoryPropagation(nn.Module):
    """Updates each track's content embedding from the decoder's output, for the next frame.

    `source` is the decoder branch to read: `ofa` or `cti`.
    """

    def __init__(
        self,
        embed_dims: int = 256,
        feedforward_dims: int = 2048,
        num_heads: int = 8,
        source: str = "ofa",
    ) -> None:
        super().__init__()
        if source not in ("ofa", "cti"):
            raise InputError(f"model.updater.source={source} is invalid; expected ofa or cti")
        self.source = source
        self.self_attn = Attention(embed_dims, num_heads)
        self.ffn = FeedForward(embed_dims, feedforward_dims)
        self.content_ffn = FeedForward(embed_dims, feedforward_dims)

    def forward(self, rows: DecoderOutput, valid: Tensor) -> Tensor:
        """Return the content [B, T, C] from the last layer's `rows` of the T tracks."""
        attended = self.self_attn(
            getattr(rows, self.source), rows.position, build_padding_mask(valid)
        )
        return self.content_ffn(self.ffn(attended), residual=rows.content)


def propagate_queries[Tracks: BatchedInstances](
    updater: nn.Module | None, output: DecoderOutput, tracks: Tracks
) -> Tracks:
    """Set `tracks.content` for the next frame from the rows `tracks.row` of `output`.

    Without an `updater`, the content is the decoder's `cti` output.
    """
    rows = output.select_fields("content", "position", "ofa", "cti").gather_rows(tracks.row)
    tracks.content = updater(rows, tracks.valid) if updater and len(tracks) else rows.cti
    return tracks
