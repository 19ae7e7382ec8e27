"""Measure the activation statistics that OWL-ViT needs for int8, and write them to ovtr/weights.

python tools/measure_int8.py IMAGE_DIRECTORY [MODEL]
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.torch import save_file

from ovtr.models.detectors.owlvit.backbone import OwlViT
from ovtr.models.detectors.owlvit.pretrained import get_statistics_path
from ovtr.models.layers.onnx_graph import trace_network
from ovtr.models.layers.preprocessor import PatchPreprocessor
from ovtr.models.ops.quantization import measure_statistics

NUM_IMAGES = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image_directory", type=Path, help="a directory of JPEG files")
    parser.add_argument("model", nargs="?", default="google/owlvit-base-patch32")
    args = parser.parse_args()
    backbone, preprocessor = OwlViT(args.model), PatchPreprocessor()
    preprocessor.adapt_to_backbone(backbone.patch_size, backbone.grid_size)
    paths = sorted(args.image_directory.glob("*.jpg"))

    def encode_images() -> None:
        for path in paths[:: max(1, len(paths) // NUM_IMAGES)]:
            backbone(preprocessor.prepare_frames([np.array(Image.open(path).convert("RGB"))]))

    network = backbone.network
    statistics = measure_statistics(network, trace_network(network), encode_images)
    save_file(
        {name: rows.half() for name, rows in statistics.items()},
        get_statistics_path(backbone.digest),
    )


if __name__ == "__main__":
    main()
