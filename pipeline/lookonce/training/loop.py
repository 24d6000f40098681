"""The steps of training: AdamW with a warm-up and a cosine decay, in bf16 where the hardware has it."""

import logging
import math
import time
from collections.abc import Callable

import torch

from lookonce.config import TrainConfig
from lookonce.engines.cpu import has_bf16, keep_freed_memory
from lookonce.errors import UnfinishedError, UsageError
from lookonce.models.heads import bind_head
from lookonce.models.weights import Weights
from lookonce.training.checkpoints import Checkpoint
from lookonce.training.evaluation import OnProgress
from lookonce.training.feed import Feed
from lookonce.training.start import Start
from lookonce.training.store import PictureStore
from lookonce.training.trainable import TrainableNetwork

log = logging.getLogger(__name__)

PRETRAINED_RATE_SHARE = 0.2
CHECKPOINT_SECONDS = 30.0
_WEIGHT_DECAY = 0.05
_WARM_UP_SHARE = 0.03
_MAX_GRADIENT_NORM = 10.0
_REPORT_SECONDS = 0.5  # reading the loss makes the host wait for the device


def fit(
    start: Start,
    feed: Feed,
    store: PictureStore,
    config: TrainConfig,
    checkpoint: Checkpoint,
    on_progress: OnProgress,
    stop_requested: Callable[[], bool],
) -> Weights:
    device, architecture = store.device, start.model.architecture
    keep_freed_memory()
    network = TrainableNetwork(architecture, start.model.weights, config.freeze)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    head, optimiser = bind_head(architecture.head, device), _optimiser(network, start, config.learning_rate)
    checkpoint.restore(network, optimiser)
    bf16 = torch.cuda.is_bf16_supported(including_emulation=False) if device.type == "cuda" else has_bf16()
    log.info(
        "Training on %s in %s, from step %d of %d", device.type, "bf16" if bf16 else "fp32", checkpoint.step, feed.steps
    )

    losses, smoothed = [], None
    reported_at, saved_at = 0.0, time.monotonic()
    for step in range(checkpoint.step, feed.steps):
        torch.manual_seed(config.seed + step)  # for dropout
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * _schedule(step, feed.steps)
        images, truth = feed.batch(step, store)
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            output = network(images)
        loss = head.loss(output, truth)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.detach())

        done, now, stopping = step + 1, time.monotonic(), stop_requested()
        if now > reported_at + _REPORT_SECONDS or done == feed.steps or stopping:
            mean, losses, reported_at = float(torch.stack(losses).mean()), [], now
            if not math.isfinite(mean):
                checkpoint.path.unlink(missing_ok=True)
                raise UsageError(f"the training diverged by step {done}; lower --learning-rate")
            smoothed = mean if smoothed is None else 0.8 * smoothed + 0.2 * mean
            if now > saved_at + CHECKPOINT_SECONDS or done == feed.steps or stopping:
                checkpoint.save(done, network, optimiser)
                saved_at = time.monotonic()
            epoch = -(-done * config.epochs // feed.steps)
            on_progress(f"Epoch {epoch} of {config.epochs}, loss {smoothed:.2f}", done, feed.steps)
        if stopping:
            raise UnfinishedError(f"stopped at step {done} of {feed.steps}; the same command carries on from there")
    return network.weights()


def _optimiser(network: TrainableNetwork, start: Start, rate: float) -> torch.optim.Optimizer:
    groups: dict[tuple[bool, bool], list[torch.Tensor]] = {}
    for name, parameter in network.steps.named_parameters():
        layer, part = name.split(".")
        if parameter.requires_grad:
            groups.setdefault((int(layer) in start.pretrained, part == "kernel"), []).append(parameter)
    if not groups:
        raise UsageError(f"--freeze leaves nothing to train: the network has {len(network.layers)} layers")
    return torch.optim.AdamW(
        [
            {
                "params": parameters,
                "peak": rate * (PRETRAINED_RATE_SHARE if pretrained else 1),
                "weight_decay": _WEIGHT_DECAY * is_kernel,
            }
            for (pretrained, is_kernel), parameters in groups.items()
        ],
        fused=True,
    )


def _schedule(step: int, steps: int) -> float:
    return min(1.0, (step + 1) / (_WARM_UP_SHARE * steps)) * (0.505 + 0.495 * math.cos(math.pi * step / steps))
