"""Opening a source with FFmpeg, which is let near nothing else."""

import ssl
from collections.abc import Callable
from io import BytesIO
from typing import Any

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from lookonce.errors import BadMediaError
from lookonce.media_names import VIDEO_SUFFIXES
from lookonce.remote_file import RemoteFile
from lookonce.sources import Source, is_webcam
from lookonce.urls import scheme_of
from lookonce.video.pictures import MAX_PIXELS
from lookonce.video.playlist import LocalPlaylist

# Formats that hold their own pictures. Others, such as concat and SDP, name further files or addresses to open.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,live_flv,asf,ogg,mxf,nut,dv,rm,wtv,dhav,ivf,obu,av1,h263,h264,hevc,vvc,"
    "vc1,m4v,mjpeg,mpjpeg,yuv4mpegpipe,gif,apng,jpeg_pipe,png_pipe,bmp_pipe,webp_pipe,hls,aac,mp3,ac3,eac3,webvtt,wav"
)
_WEB = "http,https,tcp,tls,crypto,httpproxy"
_RTSP = "rtsp,rtsps,rtp,srtp,udp,tcp,tls"
_RTMP = "rtmp,rtmps,tcp,tls"
_PROTOCOLS = {"http": _WEB, "https": _WEB, "rtsp": _RTSP, "rtsps": _RTSP, "rtmp": _RTMP, "rtmps": _RTMP}
_REMOTE_ALIAS = "/lookonce-remote"
OPEN_SECONDS, _CAMERA_READ_SECONDS, _FILE_READ_SECONDS = 10.0, 5.0, 30.0


def reads_reliably(source: Source) -> bool:
    """Whether what looks like damage is damage, because a network fault raises UnfinishedError instead."""
    return not source.is_remote or not (source.live or source.is_playlist)


def open_container(source: Source, playlist: LocalPlaylist | None, gpu: int | None = None) -> InputContainer:
    location, scheme = source.location, scheme_of(source.location)
    options = {"format_whitelist": _FORMATS}
    extra: dict[str, Any] = {"metadata_errors": "replace"}
    if gpu is not None:
        # FFmpeg refuses the primary context once torch has set it up, but takes the same one as the thread's current.
        context: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
        extra["hwaccel"] = HWAccel("cuda", str(gpu), options=context, is_hw_owned=True)
    if is_webcam(location):
        options, extra["format"] = {}, "v4l2"
    elif scheme is None:
        options["protocol_whitelist"] = "file,crypto"
        if playlist:
            location, extra["io_open"] = playlist.alias, playlist.open
            if not source.live:  # without an end marker, FFmpeg would skip to the last segments and wait for more
                options |= {"live_start_index": "0", "m3u8_hold_counters": "2"}
        else:
            options["format_whitelist"] = _FORMATS.replace("hls,", "")
    elif reads_reliably(source):
        options = {"format_whitelist": _FORMATS.replace("hls,", ""), "protocol_whitelist": "none"}
        location = _REMOTE_ALIAS + (source.suffix if source.suffix in VIDEO_SUFFIXES else "")  # a hint of its format
        extra["io_open"] = _opener(location, source)
    else:
        options |= {"protocol_whitelist": _PROTOCOLS.get(scheme, scheme), "tls_verify": "1"}
        if authorities := source.certificate or ssl.get_default_verify_paths().cafile:
            options["ca_file"] = authorities
        if source.certificate_name:
            options["verifyhost"] = source.certificate_name
        if scheme.startswith("rtsp"):
            options |= {"format_whitelist": "rtsp,mpegts", "rtsp_flags": "prefer_tcp"}
            options |= {"rtsp_transport": source.transport} if source.transport else {}
        elif scheme.startswith("http"):
            options["seg_max_retry"] = "3"
        if source.live:
            options["analyzeduration"] = "500000"  # microseconds; what is analysed arrives that much late
        extra["timeout"] = (OPEN_SECONDS, _CAMERA_READ_SECONDS if source.live else _FILE_READ_SECONDS)
    # `options` also reach the decoders that FFmpeg runs to learn about the streams.
    limits = {"max_pixels": str(MAX_PIXELS)}
    container: InputContainer = av.open(location, "r", options=limits, container_options=options, **extra)
    return container


def _opener(alias: str, source: Source) -> Callable[[str, int, dict[str, str]], RemoteFile | BytesIO]:
    """PyAV closes a file that it gets this way along with its container. Any other that FFmpeg asks for is empty."""
    version = source.remote_version
    return lambda url, flags, options: RemoteFile(source.address, source.size, version) if url == alias else BytesIO()


def choose_stream(container: InputContainer) -> VideoStream:
    """The video that a player would show: not cover art, which may come first and may not be marked as such."""
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not streams:
        raise BadMediaError("has no video stream")
    best = container.streams.best("video")
    stream = next((stream for stream in streams if stream is best), streams[0])
    if stream.codec_context is None:
        raise BadMediaError("uses a video codec that FFmpeg cannot decode")
    if stream.width * stream.height > MAX_PIXELS:
        raise BadMediaError(f"is over the limit of {MAX_PIXELS:,} pixels")
    stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
    return stream
