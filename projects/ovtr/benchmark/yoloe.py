"""Times YOLOE-26s-seg's network on one frame, if the user has installed `ultralytics`.

That package is under the AGPL, so ovtr does not depend on it. Importing it patches PyTorch and
OpenCV, so it runs in a subprocess, in its offline mode.
"""

import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time

import torch

from ovtr.errors import InputError

HEIGHT, WIDTH = 384, 640
WARM_UP_COUNT, TIMED_COUNT = 2, 10


def time_yoloe(device: torch.device) -> float | None:
    """Return the median seconds a frame, or None if `ultralytics` is not installed.

    It runs in fp32, with random weights, three class names and this process's thread count.
    """
    if importlib.util.find_spec("ultralytics") is None:
        return None
    command = [sys.executable, "-m", __name__, str(device), str(torch.get_num_threads())]
    with tempfile.TemporaryDirectory() as directory:
        settings = dict(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=directory)
        process = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if process.returncode:
        raise InputError(f"cannot time YOLOE: {process.stderr.strip().rpartition(os.linesep)[2]}")
    return float(process.stdout.splitlines()[-1])


@torch.inference_mode()
def _time_network(device: torch.device, thread_count: int) -> float:
    from ultralytics.nn.tasks import YOLOESegModel

    torch.set_num_threads(thread_count)
    network = YOLOESegModel("yoloe-26s-seg.yaml", verbose=False).eval()
    network.set_classes(["ball", "person", "car"], torch.randn(1, 3, 512))
    # Ultralytics' predictor also converts the weights to channels last, its fastest layout.
    network = network.fuse(verbose=False).to(device, memory_format=torch.channels_last)
    image, durations = torch.rand(1, 3, HEIGHT, WIDTH), []
    for _ in range(WARM_UP_COUNT + TIMED_COUNT):
        start = time.perf_counter()
        network(image.to(device))
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        durations.append(time.perf_counter() - start)
    return statistics.median(durations[WARM_UP_COUNT:])


if __name__ == "__main__":
    print(_time_network(torch.device(sys.argv[1]), int(sys.argv[2])))
