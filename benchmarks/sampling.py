"""What decoding 1080p costs with --fps, beside a loop that decodes every frame and keeps the same ones."""

import sys
import tempfile
import time
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av

from benchmarks.common import DEMO_CLIP, describe_machine, print_table
from lookonce.sources import Source
from lookonce.video.clock import Sampler
from lookonce.video.reader import read_pictures

RATE, GROUP_FRAMES, GROUPS = 30, 60, 6
SAMPLING_RATES = (10, 5, 2, 1, 0.5, 0.2)


def write_video(path):
    """H.264 with B-frames and a keyframe every two seconds. One group is encoded, and then repeated."""
    with av.open(str(DEMO_CLIP)) as source, av.open(str(path), "w") as target:
        options = {"preset": "veryfast", "g": str(GROUP_FRAMES), "sc_threshold": "0"}
        stream = target.add_stream("libx264", RATE, options=options, width=1920, height=1080, pix_fmt="yuv420p")
        packets = []
        for index, frame in enumerate(islice(source.decode(video=0), GROUP_FRAMES)):
            large = frame.reformat(1920, 1080)
            large.pts, large.time_base, large.pict_type = index, Fraction(1, RATE), av.video.frame.PictureType.NONE
            packets += stream.encode(large)
        packets += stream.encode(None)
        for start in range(0, GROUPS * GROUP_FRAMES, GROUP_FRAMES):
            for original in packets:
                packet = av.Packet(bytes(original))
                packet.stream, packet.is_keyframe, packet.time_base = stream, original.is_keyframe, original.time_base
                packet.pts, packet.dts = start + original.pts, start + original.dts
                target.mux(packet)
    return path


def plain_loop(path):
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        times = [frame.time for frame in container.decode(video=0)]
    return [seconds - times[0] for seconds in times]


def ours(path, fps):
    sampler = Sampler(fps)
    pictures = read_pictures(Source("video", str(path), fps=fps))
    return [picture.index for picture in pictures if sampler.takes(picture.pts_s)]


def cpu_seconds(call, *arguments):
    """The better of two runs, and the result."""
    times = []
    for _ in range(2):
        started = time.process_time()
        result = call(*arguments)
        times.append(time.process_time() - started)
    return min(times), result


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = sys.argv[1] if sys.argv[1:] else write_video(Path(folder, "video.mp4"))
        plain, times = cpu_seconds(plain_loop, path)
        unskipped, _ = cpu_seconds(ours, path, None)
        print(f"{describe_machine()}\n\nCPU seconds to decode {len(times)} frames ({times[-1]:.0f} s)\n")
        rows = []
        for fps in SAMPLING_RATES:
            seconds, taken = cpu_seconds(ours, path, fps)
            sampler = Sampler(fps)
            if taken != [index for index, at in enumerate(times) if sampler.takes(at)]:
                sys.exit(f"other frames were taken at {fps} fps")
            rows.append(
                [fps, len(taken), *(f"{each:.2f}" for each in (plain, unskipped, seconds)), f"{plain / seconds:.1f}x"]
            )
    print_table(["--fps", "Frames kept", "PyAV loop", "Ours, decoding all", "Ours", "Against the loop"], rows)


if __name__ == "__main__":
    main()
