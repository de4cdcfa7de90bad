"""Everything that needs a GPU, in one command and one file: tests, a short run, and benchmarks.

    python benchmarks/gpu.py [--out gpu.md] [--minutes 8]

Tests, training and compilation run side by side; then each benchmark has the card to itself. The
file grows as results come, and says what the time did not allow. The exit status is the tests'.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing import get_context
from pathlib import Path

import gpu_loops
import torch
from timing import machine

ROOT = Path(__file__).parents[1]
# Of the whole time: when tests and compilation must end, and when the loops' benchmarks must.
PREPARED, LOOPS_TIMED = 0.45, 0.82


class Report:
    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self.seconds, self.start = path, seconds, time.time()
        path.write_text("")

    def deadline(self, share: float) -> float:
        return self.start + share * self.seconds

    def left(self, share: float) -> float:
        return max(0, self.deadline(share) - time.time())

    def add(self, *lines: str) -> None:
        print(*lines, sep="\n", flush=True)
        with self.path.open("a", encoding="utf-8") as file:
            print(*lines, sep="\n", file=file)


class Command:
    def __init__(self, *words: str, **variables: str) -> None:
        self.words, self.output = words, tempfile.TemporaryFile("w+")  # noqa: SIM115
        streams = {"stdout": self.output, "stderr": subprocess.STDOUT, "start_new_session": True}
        self.process = subprocess.Popen(
            [sys.executable, "-u", *words], cwd=ROOT, env=os.environ | variables, **streams
        )

    def finish(self, report: Report, share: float, last_lines: int) -> bool:
        try:
            outcome = f"Exit status {self.process.wait(report.left(share))}."
        except subprocess.TimeoutExpired:
            self.process.send_signal(signal.SIGINT)  # pytest then prints the failures so far.
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            outcome = "Stopped: out of time."
        self.output.seek(0)
        lines = self.output.read().splitlines()[-last_lines:]
        report.add("", f"## python {' '.join(self.words)}", "", outcome, "", "```", *lines, "```")
        return self.process.returncode == 0


def run(report: Report, device: str, folder: str) -> bool:
    briefly = "-q", "--tb=short", "-rfE", "--continue-on-collection-errors"
    tests = Command("-m", "pytest", "-m", "gpu", "-n", "12", *briefly, "tests")
    short_run = "custom_cell", "trainer.max_steps=100", f"hydra.run.dir={folder}/run"
    training = Command("-m", "rnnlab", "train", *short_run, RNNLAB_GPU_WAYS="all")
    with ExitStack() as stack:
        # A worker keeps what it compiled, so each group has its own.
        workers = {
            group: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for group in gpu_loops.GROUPS
        }
        stop = report.deadline(PREPARED)
        prepared = [w.submit(gpu_loops.prepare, g, device, stop) for g, w in workers.items()]
        passed = tests.finish(report, PREPARED, 300) & training.finish(report, PREPARED, 30)
        for future in prepared:
            future.exception()  # It shows again, with its case, in the table.

        report.add("", *gpu_loops.HEADER)
        for done, (group, worker) in enumerate(workers.items()):
            stop = time.time() + report.left(LOOPS_TIMED) / (len(workers) - done)
            report.add(*worker.submit(gpu_loops.measure, group, device, stop).result())
    report.add("", *gpu_loops.scan_table(device))
    sparse = Command("benchmarks/index_linear.py", "--device", device, "--rounds", "3")
    return sparse.finish(report, 1.0, 300) and passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("outputs/gpu.md"))
    parser.add_argument("--minutes", type=float, default=8)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    report = Report(options.out, 60 * options.minutes - 15)
    report.add(f"# {torch.cuda.get_device_name()}", "", machine())
    with tempfile.TemporaryDirectory() as folder:
        return 0 if run(report, "cuda", folder) else 1


if __name__ == "__main__":
    sys.exit(main())
