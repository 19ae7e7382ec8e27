"""`PatchPreprocessor.resize_frame` as an ONNX graph: PyTorch cannot export computed sizes."""

import onnx

from ovtr.models.layers.preprocessor import PatchPreprocessor

MAX_HALVINGS = 5  # enough for an image 24,000 pixels wide
RESIZE_TEMPLATE = """
resize (uint8[height, width, 3] image) => (float[1, 3, h, w] resized, float[4] extent) {{
    shape = Shape<end = 2>(image)
    size = Cast<to = {DOUBLE}>(shape)
    sides = Cast<to = {FLOAT}>(shape)
    corners = Constant<value_ints = [1, 0, 1, 0]>()
    extent = Gather(sides, corners)
    patches = Constant<value = double {{{patches}}}>()
    min_side = Constant<value = double {{{sides[0]}}}>()
    max_side = Constant<value = double {{{sides[1]}}}>()
    patch_size = Constant<value_int = {patch_size}>()
    area = ReduceProd(size)
    density = Div(patches, area)
    scale = Sqrt(density)
    scaled = Mul(size, scale)
    clipped = Clip(scaled, min_side, max_side)
    rounded = Round(clipped)
    grid = Cast<to = {INT64}>(rounded)
    target = Mul(grid, patch_size)
    first = Constant<value_ints = [0]>()
    two = Constant<value_int = 2>()
    half = Constant<value_float = 0.5>()
    planes = Transpose<perm = [2, 0, 1]>(image)
    batch = Unsqueeze(planes, first)
    pixels0 = Cast<to = {FLOAT}>(batch)
    {halvings}
    smooth = Resize<mode = "cubic", axes = [2, 3]>(pixels{last}, , , target)
    black = Constant<value_float = 0.0>()
    white = Constant<value_float = 255.0>()
    integral = Round(smooth)
    resized = Clip(integral, black, white)
}}
"""
HALVE_TEMPLATE = """
    shape{n} = Shape<start = 2>(pixels{before})
    ratios{n} = Div(shape{n}, target)
    ratio{n} = ReduceMin(ratios{n})
    is_large{n} = GreaterOrEqual(ratio{n}, two)
    halved{n} = Div(shape{n}, two)
    size{n} = Where(is_large{n}, halved{n}, shape{n})
    mean{n} = Resize<mode = "linear", axes = [2, 3]>(pixels{before}, , , size{n})
    raised{n} = Add(mean{n}, half)
    pixels{n} = Floor(raised{n})
"""


def build_resize_graph(preprocessor: PatchPreprocessor) -> onnx.GraphProto:
    """Return a graph from `image` to its `resized` pixels and its `extent` (w, h, w, h)."""
    halvings = "".join(HALVE_TEMPLATE.format(n=n + 1, before=n) for n in range(MAX_HALVINGS))
    types = dict(onnx.TensorProto.DataType.items())
    text = RESIZE_TEMPLATE.format(
        **vars(preprocessor), **types, halvings=halvings, last=MAX_HALVINGS
    )
    return onnx.parser.parse_graph(text)
