import numpy as np
import torch
from torchvision.ops import roi_align

from ovtr.models.layers.appearance import compute_color_histograms, pool_tokens

NAVY, MAROON, GRASS, ROAD = (15, 20, 60), (60, 15, 20), (60, 150, 50), (150, 150, 150)


def embed_figure(top, bottom, background):
    image = np.full((96, 96, 3), background, np.uint8)
    image[16:48, 38:58], image[48:80, 38:58] = top, bottom
    return compute_color_histograms(image, torch.tensor([[32.0, 16, 64, 80]]) / 96)[0]


def test_histograms_depend_on_band_order_and_not_on_background():
    walker = embed_figure(NAVY, MAROON, ROAD)
    assert walker @ embed_figure(NAVY, MAROON, GRASS) > 0.95
    assert walker @ embed_figure(MAROON, NAVY, ROAD) < 0.5


def test_tokens_are_pooled_as_by_torchvision():
    torch.manual_seed(0)
    tokens, corners = torch.randn(7, 12, 5), torch.rand(40, 2, 2).sort(1).values.flatten(1)
    margins = (corners[:, 2:] - corners[:, :2]) / 4
    center_boxes = (corners + torch.cat([margins, -margins], 1)) * torch.tensor([12, 7, 12, 7])
    pooled = roi_align(
        tokens.permute(2, 0, 1)[None], [center_boxes], 1, sampling_ratio=2, aligned=True
    )
    expected = torch.nn.functional.normalize(pooled.flatten(1))
    torch.testing.assert_close(pool_tokens(tokens, corners), expected, atol=1e-4, rtol=0)
