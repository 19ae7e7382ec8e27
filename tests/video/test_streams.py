"""Network inputs, against servers on the loopback interface."""

import contextlib
import http.server
import re
import signal
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
import time
import traceback
from datetime import UTC, datetime
from itertools import islice, pairwise
from pathlib import Path

import av
import numpy as np
import pytest
from squares import measure_red_extent, read_lines, write_clip, write_config

from ovtr.cli.main import main
from ovtr.cli.track.fair_lock import FairLock
from ovtr.cli.track.task import TrackingTask
from ovtr.errors import InputError
from ovtr.video import connecting, streams
from ovtr.video.addresses import get_stem, redact_address
from ovtr.video.decoding import Decoder
from ovtr.video.reading import open_source
from ovtr.video.source import CorruptInputError

FPS = 50


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    monkeypatch.setattr(streams, "MIN_BACKOFF", 0.02)
    monkeypatch.setattr(streams, "RECONNECT_TIMEOUT", 0.3)
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


@pytest.fixture
def packets(tmp_path):
    """Fifty H.264 frames, one by one."""
    path = write_clip(tmp_path / "a.h264", 50, fps=FPS, options={"tune": "zerolatency"})
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux() if packet.size]


@contextlib.contextmanager
def run_server(handler, tls=None):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.daemon_threads, server.handle_error = True, lambda *args: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"admin:s3cret@127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def create_certificate(directory, host_name):
    """Return a server context and its self-signed certificate file."""
    key, certificate = directory / "key.pem", directory / f"{host_name}.pem"
    names = f"DNS:{host_name}" + ",IP:127.0.0.1" * (host_name == "localhost")
    request = (
        f"req -x509 -newkey ed25519 -nodes -subj /CN={host_name} -addext subjectAltName={names}"
    )
    serve_files = ["-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request.split(), *serve_files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls, certificate


def create_mjpeg_handler(tmp_path, frame_counts):
    """Serve Motion JPEG in real time, `frame_counts[i]` frames to connection i; 0 is a 503."""
    clip = write_clip(tmp_path / "a.avi", 60, codec="mjpeg", pixels="yuvj420p")
    with av.open(str(clip)) as container:
        images = [bytes(packet) for packet in container.demux() if packet.size]

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            count = frame_counts.pop(0) if frame_counts else 0
            self.send_response_only(200 if count else 503)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for image in images[:count]:
                head = (
                    f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(image)}\r\n\r\n"
                )
                self.wfile.write(head.encode() + image + b"\r\n")
                time.sleep(1 / FPS)

    return Camera


def create_rtsp_handler(packets):
    """Enough of RTSP for one H.264 stream, interleaved over TCP."""

    class Camera(socketserver.StreamRequestHandler):
        def handle(self):
            method = None
            while method != "PLAY":
                request = b"".join(iter(self.rfile.readline, b"\r\n")).decode()
                method, sequence_number = request.split()[0], re.search(r"CSeq: (\d+)", request)[1]
                body = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n" * (
                    method == "DESCRIBE"
                )
                self.wfile.write(
                    f"RTSP/1.0 200 OK\r\nCSeq: {sequence_number}\r\nSession: 1\r\n"
                    "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
                    f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
                )
            sent = 0
            for index, packet in enumerate(packets):
                for unit in re.split(b"\0?\0\0\1", packet)[1:]:
                    header = struct.pack("!BBHII", 128, 96, sent, index * 90000 // FPS, 1)
                    self.wfile.write(struct.pack("!cBH", b"$", 0, 12 + len(unit)) + header + unit)
                    sent += 1
                time.sleep(1 / FPS)

    return Camera


def test_a_slow_reader_gets_the_newest_frame(tmp_path):
    with run_server(create_mjpeg_handler(tmp_path, [60])) as host:
        frames = iter(open_source(f"http://{host}/live"))
        next(frames)
        time.sleep(2)
        assert measure_red_extent(next(frames).rgb())[0] > 60
        frames.close()


def test_stream_without_timestamps_uses_arrival_times(tmp_path):
    with run_server(create_mjpeg_handler(tmp_path, [60])) as host:
        frames = iter(open_source(f"http://{host}/live"))
        started, first = time.monotonic(), next(frames)
        last = next(frame for frame in frames if frame.index >= 59)
    assert last.time - first.time <= time.monotonic() - started + 0.06


def test_rtsp_is_read_and_reconnected(packets):
    with run_server(create_rtsp_handler(packets)) as host:
        frames = []
        for frame in islice(open_source(f"rtsp://{host}/live"), 200):
            frames.append(frame)
            if frame.index > 55:
                break
    assert frames[-1].index > 55
    assert all(a.time < b.time and a.index < b.index for a, b in pairwise(frames))
    assert measure_red_extent(frames[-1].rgb())[1::2] == pytest.approx([30, 50], abs=1)


def test_backoff_doubles_until_the_reconnect_timeout(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(streams, "RECONNECT_TIMEOUT", 1)
    frames = []
    with (
        run_server(create_mjpeg_handler(tmp_path, [10, 0, 10])) as host,
        pytest.raises(CorruptInputError, match="lost"),
    ):
        frames.extend(open_source(f"http://{host}/live"))
    backoffs = [
        float(backoff) for backoff in re.findall(r"reconnecting in ([\d.]+) s", caplog.text)
    ]
    assert backoffs[:4] == [0.02, 0.04, 0.08, 0.16]
    assert frames[-1].index == 19


def test_the_command_tracks_a_stream_and_shows_no_password(tmp_path, capfd, caplog, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with run_server(create_mjpeg_handler(tmp_path, [30])) as host:
        url = f"http://{host}/s3cret/live?password=s3cret"
        assert main(["track", url, "--texts=red", f"--config={write_config(tmp_path)}"]) == 1
    output = "".join(capfd.readouterr()) + caplog.text
    assert "1 track (1 red)" in output
    assert "s3cret" not in output
    assert list(open_source(f"{get_stem(url)}.tracked.mp4"))
    assert not any(b"s3cret" in bytes(path) + path.read_bytes() for path in Path().glob("*track*"))


def test_a_file_behind_a_url_loses_no_frame_and_ends(tmp_path):
    write_clip(tmp_path / "film.mp4", 40, container_options={"movflags": "faststart"})

    def serve_files(*args):
        http.server.SimpleHTTPRequestHandler(*args, directory=tmp_path)

    with run_server(serve_files) as host:
        assert [frame.index for frame in open_source(f"http://{host}/film.mp4")] == list(range(40))


def create_unsized_file_handler(path, chunked=False, pause=0.0):
    class Server(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200)
            if chunked:
                self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            data = path.read_bytes()
            for chunk in (data[: len(data) // 2], data[len(data) // 2 :], b""):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if chunked else chunk)
                time.sleep(pause)

    return Server


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("a.mp4", "faststart"),
        ("a.mp4", "empty_moov+frag_keyframe"),
        ("a.mkv", ""),
        ("a.ts", ""),
    ],
)
def test_a_file_of_no_stated_length_is_read_once(tmp_path, name, flags, chunked):
    settings = dict(container_options={"movflags": flags} if flags else {}, options={"g": "10"})
    with run_server(
        create_unsized_file_handler(write_clip(tmp_path / name, 40, **settings), chunked)
    ) as host:
        frames = islice(open_source(f"http://{host}/{name}"), 41)
        assert [frame.index for frame in frames] == list(range(40))


@pytest.mark.parametrize("chunked", [False, True])
def test_mp4_with_a_trailing_index_opens_without_range_requests(tmp_path, chunked):
    noise = np.random.default_rng(0).integers(0, 255, (40, 96, 160, 3), np.uint8)
    with run_server(
        create_unsized_file_handler(write_clip(tmp_path / "a.mp4", list(noise)), chunked)
    ) as host:
        assert len(list(open_source(f"http://{host}/a.mp4"))) == 40


def test_slowly_served_file_is_not_repeated(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "RECONNECT_TIMEOUT", 30)
    with run_server(
        create_unsized_file_handler(write_clip(tmp_path / "a.ts", 40), pause=0.15)
    ) as host:
        url = f"http://{host}/a.ts"
        stream = streams.LiveStream(url, connecting.open_connection(url))
        assert [frame.index for frame in islice(stream, 41)][-1] == 39


@pytest.mark.parametrize(
    ("host_name", "is_trusted", "verify", "should_open"),
    [
        ("localhost", True, "1", True),
        ("localhost", False, "1", False),
        ("other.test", True, "1", False),
        ("other.test", False, "0", True),
    ],
)
@pytest.mark.parametrize("address", ["localhost", "127.0.0.1"])
def test_https_is_verified(
    tmp_path, monkeypatch, address, host_name, is_trusted, verify, should_open
):
    tls, certificate = create_certificate(tmp_path, host_name)
    monkeypatch.setenv("OVTR_TLS_VERIFY", verify)
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with (
        run_server(
            create_unsized_file_handler(write_clip(tmp_path / "a.mkv", 3), chunked=True), tls
        ) as host,
        contextlib.nullcontext() if should_open else pytest.raises(InputError, match="certificate"),
    ):
        url = f"https://{host}/a.mkv".replace("127.0.0.1", address)
        assert len(list(open_source(url))) == 3


def test_macos_camera_negotiates_a_rate_and_retries_on_eagain(tmp_path, monkeypatch):
    """A fake AVFoundation rejects other rates, and returns EAGAIN between frames."""

    class Camera:
        def __init__(self, address, timeout, format, options):
            if (format, options["framerate"]) != ("avfoundation", "25"):
                raise av.error.OSError(5, "Input/output error")
            self.file = av.open(str(write_clip(tmp_path / "a.avi", codec="mpeg4")))
            self.packets = self.file.demux()

        def __getattr__(self, name):
            return getattr(self.file, name)

        def demux(self):
            for packet in self.packets:
                yield packet
                raise av.BlockingIOError(35, "Resource temporarily unavailable")

    monkeypatch.setattr(connecting, "open_container", Camera)
    monkeypatch.setattr(sys, "platform", "darwin")
    decoder = Decoder(connecting.open_connection("0"), "camera 0")
    assert (len(list(decoder)), decoder.decode_error) == (12, None)


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_connection_error_contains_no_password(scheme):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"{scheme}://admin:s3cret@127.0.0.1:{closed.getsockname()[1]}/live"
        with pytest.raises(InputError, match="Connection refused") as caught:
            open_source(url)
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:s3cret@camera.test/live",
        "rtsp://admin:s3@cret/s3#?@camera.test/live",
        "rtsp:/admin:s3cret@camera.test/live",
        "http://camera.test/live?user=me@home&pwd=s3cret",
        "http://camera.test?pwd=a@s3cret",
        "rtmp://camera.test/live/s3cret",
        "rtmp://camera.test/live/key@s3cret",
        "https://camera.test/s3cret.m3u8",
        "rtsp://admin:s3cret/live",
        "rtsp://camera.test/user=admin_password=s3cret_channel=1.sdp",
    ],
)
def test_names_contain_no_secret(url):
    assert "s3" not in redact_address(url) + get_stem(url)


def test_missing_camera_raises_input_error():
    with pytest.raises(InputError, match="cannot open camera 63"):
        open_source("63")


def test_command_retracks_a_file_that_was_mistaken_for_a_stream(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(streams, "RECONNECT_TIMEOUT", 30)
    monkeypatch.setattr(streams.LiveStream, "probe_for_file", lambda stream: False)
    options = ["--texts=red", f"--config={write_config(tmp_path)}", "--tracks=t.jsonl"]
    with run_server(create_unsized_file_handler(write_clip("a.ts", 40))) as host:
        assert main(["track", f"http://{host}/a.ts", *options]) == 0
    assert [record["frame"] for record in read_lines("t.jsonl")] == list(range(40))


def test_stem_is_the_host_and_a_hash_that_ignores_passwords():
    stems = [get_stem(f"rtsp://{login}camera.test:554/1?pwd={login[:3]}") for login in ("", "a:b@")]
    assert stems[0] == stems[1] != get_stem("rtsp://camera.test:554/2?pwd=")
    assert re.fullmatch("camera_test_[0-9a-f]{8}", stems[0])


@pytest.mark.parametrize(
    ("segment_host", "verify", "should_open"),
    [("localhost", "1", True), ("other.test", "1", False), ("other.test", "0", True)],
)
def test_hls_segments_are_verified(tmp_path, monkeypatch, segment_host, verify, should_open):
    def serve_files(*args):
        http.server.SimpleHTTPRequestHandler(*args, directory=tmp_path)

    write_clip(tmp_path / "s3cret.ts")
    tls, certificate = create_certificate(tmp_path, "localhost")
    segment_tls = tls if segment_host == "localhost" else create_certificate(tmp_path, "other")[0]
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setenv("OVTR_TLS_VERIFY", verify)
    with run_server(serve_files, tls) as host, run_server(serve_files, segment_tls) as other_host:
        (tmp_path / "a.m3u8").write_text(
            "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:0.48,\n"
            f"https://{other_host}/s3cret.ts\n#EXT-X-ENDLIST\n"
        )
        if should_open:
            assert len(list(open_source(f"https://{host}/a.m3u8"))) == 12
        else:
            with pytest.raises(InputError, match="certificate") as caught:
                open_source(f"https://{host}/a.m3u8")
            assert "s3cret" not in "".join(traceback.format_exception(caught.value))


def test_live_inputs_run_concurrently_until_interrupted(tmp_path, packets, monkeypatch, caplog):
    """Two endless cameras, a file and a camera that fails share one command."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(streams, "RECONNECT_TIMEOUT", 2)
    write_frame, tasks, interrupted = TrackingTask._write_frame, {}, threading.Lock()

    def write_and_interrupt(task, frame, tracks):
        write_frame(task, frame, tracks)
        tasks[task.source.stem] = task
        is_finished = "lost broken" in caplog.text and len(tasks) == 4
        if is_finished and tasks["clip"].counter.frame_count == 12 and interrupted.acquire(False):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(TrackingTask, "_write_frame", write_and_interrupt)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    start_time = datetime.now(UTC)
    with (
        run_server(create_rtsp_handler(packets * 200)) as host,
        run_server(create_mjpeg_handler(tmp_path, [10])) as broken_host,
    ):
        inputs = [f"door=rtsp://{host}/1", f"yard=rtsp://{host}/2", f"broken=http://{broken_host}/"]
        options = ["--texts=red", f"--config={write_config(tmp_path)}", "--tracks={name}.jsonl"]
        status = main(["track", *inputs, str(write_clip("clip.mp4")), *options])
    signal.signal(signal.SIGINT, previous_handler)
    assert (status, len(read_lines("clip.jsonl"))) == (130, 12)
    for name in ("door", "yard"):
        records = read_lines(f"{name}.jsonl")
        assert len(records) == tasks[name].counter.frame_count
        assert start_time < datetime.fromisoformat(records[-1]["clock"]) < datetime.now(UTC)


def test_fair_lock_serves_a_waiting_thread_before_its_last_holder():
    lock, order = FairLock(), []

    def record_turn(name):
        with lock:
            order.append(name)

    with lock:
        (thread := threading.Thread(target=record_turn, args=["waiter"])).start()
        while lock._next_ticket < 2:
            time.sleep(0.001)
    record_turn("holder")
    thread.join()
    assert order == ["waiter", "holder"]
