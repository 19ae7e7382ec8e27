"""Copies the input's audio into an output video."""

import contextlib
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, cast

import av
from av.container import InputContainer, OutputContainer

from ovtr.video.frames import Frame
from ovtr.video.source import Source
from ovtr.video.video_files import VideoFile

COPIED_CODECS = {"aac", "mp3"}  # browsers play these with H.264; others are transcoded to AAC
AAC_RATES = (8000, 16000, 22050, 32000, 44100, 48000)
PREROLL_SECONDS = 1.0  # of audio before the first frame, which primes the decoder


class AudioCopier:
    """Demuxes `source` a second time, for its audio. `start_time` becomes the output's time 0."""

    def __init__(
        self, source: VideoFile, reader: InputContainer, output: OutputContainer, start_time: float
    ) -> None:
        self._source, self._reader, self._output = source, reader, output
        self._start_time, self._time_origin = start_time, source.start + start_time
        self._input_stream = cast(Any, reader.streams.best("audio"))
        codec, is_matroska = self._input_stream.codec_context, output.format.name == "matroska"
        # An edit list hides the preroll in MP4. Matroska has none, and would take the input's
        # hidden samples for a codec delay.
        has_edit_list = "mov" in reader.format.name.split(",")
        self._is_copied = codec.codec.canonical_name in COPIED_CODECS and not (
            is_matroska and has_edit_list
        )
        if self._is_copied:
            self._output_stream: Any = output.add_stream_from_template(self._input_stream)
        else:
            rate = codec.sample_rate if codec.sample_rate in AAC_RATES else 48000
            layout = "mono" if codec.layout.nb_channels == 1 else "stereo"
            self._output_stream = output.add_stream(
                "aac", rate, {"aac_coder": "fast"}, layout=layout, bit_rate=160_000
            )
        min_time = 0 if is_matroska else -PREROLL_SECONDS
        self._packets = (p for p in self._read_packets() if p.pts * p.time_base >= min_time)
        self._time = -math.inf

    @classmethod
    def from_source(
        cls, source: Source, output: OutputContainer, start_time: float
    ) -> "AudioCopier | None":
        """Return None if `source` has no audio, or its times were replaced."""
        if not isinstance(source, VideoFile) or source.is_retimed:
            return None
        reader = source.open()
        stream: Any = reader.streams.best("audio")
        if stream and stream.codec_context and stream.codec_context.sample_rate:
            return cls(source, reader, output, start_time)
        reader.close()
        return None

    def copy_until(self, time: float) -> None:
        """Mux the packets up to `time`, in seconds since the input's first frame."""
        while self._time < time - self._start_time and (packet := next(self._packets, None)):
            packet_time = float(packet.pts * packet.time_base)
            if packet_time > self._time:  # a muxer rejects decreasing time stamps
                self._time, packet.stream = packet_time, self._output_stream
                self._output.mux(packet)

    def close(self, last_frame: Frame) -> None:
        """Copy up to the end of `last_frame`, or all the rest if it is the input's last frame."""
        with self._reader:
            is_last = last_frame.index == self._source.last_index
            self.copy_until(math.inf if is_last else last_frame.time + last_frame.duration)

    def _read_packets(self) -> Iterator[Any]:
        """Yield packets on the output's clock. The video decoder reports corrupt data."""
        preroll_start = self._time_origin - PREROLL_SECONDS
        with contextlib.suppress(av.FFmpegError):
            if self._start_time > PREROLL_SECONDS:
                self._reader.seek(round(preroll_start * av.time_base))
        with contextlib.suppress(av.FFmpegError):
            for packet in self._reader.demux(self._input_stream):
                if not self._is_copied:
                    yield from self._transcode_packet(packet)
                elif packet.pts is not None and packet.size and not _is_edited_out(packet):
                    packet.pts -= round(self._time_origin / packet.time_base)
                    packet.dts = packet.pts
                    yield packet
        if not self._is_copied:
            yield from self._output_stream.encode(None)

    def _transcode_packet(self, packet: av.Packet) -> Iterator[av.Packet]:
        with contextlib.suppress(av.FFmpegError, ValueError):
            for samples in self._input_stream.decode(packet):
                if samples.pts is not None:
                    time = samples.pts * self._input_stream.time_base - self._time_origin
                    samples.pts = round(time * samples.rate)
                    samples.time_base = Fraction(1, samples.rate)
                yield from self._output_stream.encode(samples)


def _is_edited_out(packet: av.Packet) -> bool:
    """Discarded packets before time 0 do not count, because they prime the decoder."""
    return packet.is_discard and (packet.pts or 0) >= 0
