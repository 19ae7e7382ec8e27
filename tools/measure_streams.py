"""Measure `ovtr track` on several live streams, which loop a video from a loopback server.

    python tools/measure_streams.py VIDEO --streams 4 --seconds 120

Prints the command's resident memory over time (Linux only), then each stream's key frame rate.
"""

import argparse
import contextlib
import http.server
import itertools
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from fractions import Fraction
from pathlib import Path

import av

from ovtr.video.reading import open_source

FRAME_SIZE, FPS, MAX_FRAME_COUNT = (640, 480), 25, 500
MEMORY_SAMPLE_COUNT = 6


def encode_packets(video: str) -> list[bytes]:
    """Return the frames of `video` as raw H.264 packets at `FRAME_SIZE`."""
    codec = av.VideoCodecContext.create("libx264", "w")
    codec.width, codec.height = FRAME_SIZE
    codec.pix_fmt, codec.time_base = "yuv420p", Fraction(1, FPS)
    codec.options = {"preset": "veryfast", "tune": "zerolatency", "g": str(FPS)}
    frames = itertools.islice(open_source(video), MAX_FRAME_COUNT)
    images = (av.VideoFrame.from_ndarray(frame.rgb(FRAME_SIZE), "rgb24") for frame in frames)
    return [bytes(packet) for image in images for packet in codec.encode(image)]


def start_server(packets: list[bytes]) -> int:
    """Serve `packets` in a loop, in real time. Return the port."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response_only(200)
            self.end_headers()
            start_time = time.monotonic()
            with contextlib.suppress(ConnectionError):
                for index, packet in enumerate(itertools.cycle(packets)):
                    time.sleep(max(0, start_time + index / FPS - time.monotonic()))
                    self.wfile.write(packet)

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_address[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    parser.add_argument("--texts", default="person")
    parser.add_argument("--streams", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=120)
    args = parser.parse_args()
    port = start_server(encode_packets(args.video))
    inputs = [f"camera{index}=http://127.0.0.1:{port}/{index}" for index in range(args.streams)]
    with tempfile.TemporaryDirectory() as directory:
        options = ["--texts", args.texts, "--tracks", f"{directory}/{{name}}.csv"]
        command = [sys.executable, "-m", "ovtr", "track", *inputs, *options]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        while process.poll() is None and not any(Path(directory).glob("*.csv")):
            time.sleep(0.1)
        for _ in range(MEMORY_SAMPLE_COUNT):
            time.sleep(args.seconds / MEMORY_SAMPLE_COUNT)
            status = Path(f"/proc/{process.pid}/status").read_text()
            print(*re.findall(r"VmRSS.*", status), flush=True)
        process.send_signal(signal.SIGTERM)
        report = process.communicate()[0]
    for name, frame_count, seconds in re.findall(r"(\w+): .* in (\d+) frames?, (\S+) s", report):
        print(f"{name}: {frame_count} key frames, {int(frame_count) / float(seconds):.2f} a second")


if __name__ == "__main__":
    main()
