"""The chaos test at length: job after job on one cluster, by turns into the stream and into Parquet."""

import argparse
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

from benchmarks.common import print_table
from tests.chaos import FAULTS, chaos
from tests.darknet_files import write_marker_model

FAULTS_PER_JOB = 26


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=104)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--frames", type=int, default=3000, help="of the longest file")
    arguments = parser.parse_args()
    started, outputs = time.monotonic(), cycle([False, True])
    with tempfile.TemporaryDirectory() as folder:
        model = write_marker_model(Path(folder, "markers.weights"))
        with chaos(folder, model, arguments.seed, arguments.frames) as trial:
            faults, jobs = [FAULTS[at % len(FAULTS)] for at in range(arguments.faults)], 0
            trial.rng.shuffle(faults)
            while faults:
                faults, now = faults[:-FAULTS_PER_JOB], faults[-FAULTS_PER_JOB:]
                try:
                    trial.run_job(now, next(outputs))
                finally:
                    faults += now
                    print(*trial.log, f"{len(faults)} faults left", sep="\n", file=sys.stderr, flush=True)
                    trial.log.clear()
                jobs += 1
    print_table(["Fault", "Times"], sorted(trial.done.items()))
    minutes = (time.monotonic() - started) / 60
    print(f"{jobs} jobs in {minutes:.0f} minutes; all {trial.events_compared:,} events equal an undisturbed run's")


if __name__ == "__main__":
    main()
