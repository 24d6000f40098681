"""The GPU engine beside eager and compiled torch, from uint8 frames in host memory to boxes in host memory.

This needs only torch. The baselines also need torchvision, and `benchmarks.gpu_video`, which follows, all of lookonce.
"""

import argparse
import statistics
import time
from collections import deque
from importlib.util import find_spec

import torch
import torch.nn.functional as F

from benchmarks.common import dense_decode, print_table, stand_in
from lookonce.engines import create_engine
from lookonce.models.network import Network
from lookonce.models.zoo import OFFICIAL

BASELINE_BATCHES = (32, 64, 128)
ROUNDS, ROUND_SECONDS = 3, 0.6


def frames(count, height, width):
    """Three batches of blotchy noise in ordinary memory: together more than any cache holds."""
    coarse = torch.rand(3 * count, 3, height // 8, width // 8, device="cuda")
    fine = F.interpolate(coarse, (height, width), mode="bilinear").mul(255).byte().permute(0, 2, 3, 1)
    return fine.contiguous().cpu().split(count)


def rate(submit, batches):
    """Frames a second, with a second batch submitted before the first is waited for."""
    submit(batches[0])()
    rates = []
    for _ in range(ROUNDS):
        started, count, waiting = time.perf_counter(), 0, deque()
        while time.perf_counter() < started + ROUND_SECONDS:
            waiting.append(submit(batches[count % len(batches)]))
            count += 1
            if len(waiting) > 1:
                waiting.popleft()()
        waiting.pop()()
        rates.append(count * len(batches[0]) / (time.perf_counter() - started))
    return statistics.median(rates)


def latency_ms(submit, batches):
    times = []
    for turn in range(300):
        started = time.perf_counter()
        submit(batches[turn % len(batches)][:1])()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[50:])


def graph_seconds(work):
    work()
    graph, (start, end) = torch.cuda.CUDAGraph(), (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.graph(graph):
        work()
    graph.replay()
    start.record()
    for _ in range(50):
        graph.replay()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 50_000


def baseline(model, compiled):
    """fp16, channels-last, batch norm folded, cuDNN's fastest algorithms; then a dense decode and torchvision's NMS."""
    from torchvision.ops import batched_nms

    network = Network(model.architecture, model.weights).to("cuda", torch.float16, memory_format=torch.channels_last)
    anchors = torch.tensor(model.architecture.head.anchors, device="cuda")

    def decode(pixels):
        return dense_decode(network(pixels.permute(0, 3, 1, 2).half() / 255).float(), anchors)

    decode = torch.compile(decode, dynamic=False) if compiled else decode

    def submit(pixels):
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            centres, sizes, scores, classes = decode(pixels.cuda())
        passing = (scores > model.threshold).nonzero(as_tuple=True)
        centres, sizes, scores, classes = (column[passing] for column in (centres, sizes, scores, classes))
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
        kept = batched_nms(boxes, scores, passing[0] * model.architecture.head.classes + classes, 0.45)
        found = torch.column_stack([passing[0], boxes, scores, classes])[kept].cpu()
        return lambda: found

    return submit


def measure(name, model, compiled):
    from lookonce.kernels.region import detect_region

    width, height = model.architecture.input_size
    started = time.perf_counter()
    engine = create_engine(model, "cuda")
    ready_seconds, batches = time.perf_counter() - started, frames(engine.batch_size, height, width)
    contenders = {"lookonce": (lambda pixels: engine.submit([pixels]), [engine.batch_size])}
    if find_spec("torchvision"):
        contenders["Eager torch"] = baseline(model, compiled=False), BASELINE_BATCHES
        if compiled:
            contenders["torch.compile"] = baseline(model, compiled=True), BASELINE_BATCHES[-1:]
    rows = []
    for contender, (submit, sizes) in contenders.items():
        best, size = max((rate(submit, frames(size, height, width)), size) for size in sizes)
        work = f"{best * model.architecture.flops / 1e12:.0f}"
        rows.append([contender, size, f"{best:,.0f}", work, f"{latency_ms(submit, batches):.2f}"])
    print_table([f"{name}, {width}x{height}", "Batch", "Frames a second", "TFLOP/s", "ms at batch 1"], rows)

    pixels = batches[0].cuda()
    output, boxes = engine(pixels), len(engine.submit([pixels])().scores) / len(pixels)
    network = graph_seconds(lambda: engine(pixels))
    head = graph_seconds(lambda: detect_region(output, engine._head.anchors, engine._selection))
    print(f"The network takes {network * 1000:.2f} ms a batch, and the head and NMS {head * 1000:.3f} ms", end=" ")
    print(f"({head / (head + network):.1%}) for {boxes:.0f} boxes a frame. Ready in {ready_seconds:.1f} s.\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="yolov2-voc", choices=OFFICIAL)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes a minute")
    parser.add_argument("--no-video", action="store_true")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        print("No GPU, so no GPU benchmark.\n")
        return
    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.float16)
    peak = 2 * 8192**3 / graph_seconds(lambda: matrix @ matrix) / 1e12
    print(f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} cores; torch {torch.__version__}")
    print(f"Large fp16 matrix products: {peak:.0f} TFLOP/s\n")
    with torch.inference_mode():
        measure(arguments.model, stand_in(arguments.model), compiled=not arguments.no_compile)
    if find_spec("av") and not arguments.no_video:
        from benchmarks import gpu_video

        gpu_video.main(arguments.model)


if __name__ == "__main__":
    main()
