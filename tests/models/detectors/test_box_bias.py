import torch

from ovtr.models.detectors.owlvit.box_bias import correct_box_bias


def test_boxes_shrink_except_at_the_edge_of_the_view():
    boxes = torch.tensor([[0.2, 0.2, 0.7, 0.6], [0.0, 0.2, 0.5, 1.0]])
    expected = torch.tensor([[0.21, 0.206, 0.69, 0.594], [0.0, 0.212, 0.49, 1.0]])
    torch.testing.assert_close(correct_box_bias(boxes), expected)
