"""Ray Data's documented pattern: `read_videos`, then `map_batches` with a class that holds a torch network.

The network is eager, with batch norm folded. The variant `tuned` is channels-last, and bf16 where that is native.
"""

import os

import numpy as np
import torch

from benchmarks.peers.task import Task
from lookonce.config import ModelConfig
from lookonce.engines.cpu import has_bf16
from lookonce.models.loading import load_model
from lookonce.models.network import Network
from lookonce_workers.cluster import ray_session

BATCH_SIZE = 4


class Detect:
    def __init__(self, task):
        torch.set_num_threads(1)
        model, tuned = load_model(ModelConfig(name=task.weights)), task.variant == "tuned"
        self.task, self.form = (
            task,
            {
                "dtype": torch.bfloat16 if tuned and has_bf16() else torch.float32,
                "memory_format": torch.channels_last if tuned else torch.contiguous_format,
            },
        )
        self.network = Network(model.architecture, model.weights).to(**self.form)

    @torch.inference_mode()
    def __call__(self, batch):
        pixels = torch.from_numpy(np.stack([self.task.pad(frame) for frame in batch["frame"]]))
        outputs = self.network(pixels.permute(0, 3, 1, 2).to(**self.form) / 255).float().numpy()
        for video, index, output in zip(batch["path"], batch["frame_index"].tolist(), outputs, strict=True):
            self.task.store(video, index, *self.task.decode(output))
        return {"frame_index": batch["frame_index"]}


def main(task):
    os.environ["RAY_DATA_USAGE_DISABLED"] = "1"
    at, cores = task.placement, torch.get_num_threads()
    with ray_session(num_cpus=cores):
        import ray.data

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        # A block is one batch, dealt once every actor is up, so that none is idle while another has a whole file left.
        context.target_max_block_size = BATCH_SIZE * at.width * at.height * 3
        context.wait_for_min_actors_s = 300
        # Each core has an actor. Asking for whole cores would leave none for reading, and wait for ever.
        frames = ray.data.read_videos(task.videos, include_paths=True, resize=(at.height, at.width), num_cpus=0.5)
        frames.map_batches(
            Detect,
            fn_constructor_args=[task],
            batch_size=BATCH_SIZE,
            compute=ray.data.ActorPoolStrategy(size=cores, max_tasks_in_flight_per_actor=2),
            num_cpus=0.5,
        ).materialize()


if __name__ == "__main__":
    main(Task.from_command_line())
