"""Kills runs at seeded random moments, resumes them, and compares them with runs left alone.

    python tests/kills.py [--kills 30] [--seed 0]

Each run is forked from this process, so only the first pays for imports.
"""

import argparse
import contextlib
import io
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from itertools import count, cycle
from pathlib import Path

import torch
from outcomes import differences

from rnnlab.cli import main

COMMON = "backend=eager checkpoint.every_seconds=0.02 trainer.log_every_n_steps=3"
RUNS = {
    "language model": (
        "word_lm data.level=char data.train=text.txt data.test=text.txt data.batch_size=4 "
        "data.unroll=8 task.length=5 model.layers.embed.output_size=8 "
        "model.layers.rnn.cell.cells={lower:{hidden_size:8},upper:{hidden_size:8}} "
        "trainer.max_epochs=3 trainer.val_check_interval=9 early_stopping.patience=3 "
        "scheduler={type:reduce_lr_on_plateau,patience:0,threshold:0.05}"
    ),
    "sparse rows": (
        "sparse_mlp data.train=rows.svm data.test=rows.svm data.batch_size=8 trainer.max_epochs=4 "
        "model.layers.features.normalize=true trainer.accumulate_grad_batches=2 "
        "scheduler={type:cosine_annealing_lr,interval:step}"
    ),
}
WAYS = ["SIGKILL", "SIGKILL in a write", "SIGTERM", "SIGKILL twice", "SIGINT"]


def write_data():
    draw = random.Random(0)
    words = ["the", "a", "cat", "dog", "sat", "ran", "on", "by", "mat", "hill"]
    Path("text.txt").write_text(" ".join(draw.choices(words, k=200)))
    with Path("rows.svm").open("w") as file:
        for _ in range(200):
            keys = sorted(draw.sample(range(1, 60), 5))
            print(keys[0] % 2, *(f"{key}:{draw.uniform(0, 9):.2f}" for key in keys), file=file)


def forked(words, arm):
    """The exit status of the command, run in a child that first calls `arm`."""
    sys.stdout.flush()
    if not (child := os.fork()):
        status = 1
        try:
            for stream in (1, 2):
                os.dup2(os.open("log.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
            arm()
            status = main(words)
        except SystemExit as error:
            status = error.code
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def after(seconds, number):
    """Counts processor time, which a busy machine does not stretch."""

    def arm():
        signal.signal(signal.SIGPROF, lambda *_: os.kill(os.getpid(), number))
        signal.setitimer(signal.ITIMER_PROF, seconds)

    return arm


def in_write(number, share):
    """Leaves `share` of a checkpoint on the disk."""
    save, saves = torch.save, count()

    def save_part(content, file):
        if next(saves) < number:
            return save(content, file)
        save(content, whole := io.BytesIO())
        file.write(whole.getvalue()[: int(whole.tell() * share)])
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)

    return lambda: setattr(torch, "save", save_part)


def kill(words, way, seconds, draw):
    """A folder whose run was cut short. A moment before it began or after it ended is redrawn."""
    number = getattr(signal, way.split()[0])
    while True:
        folder = Path(tempfile.mkdtemp(dir="."))
        if "write" in way:
            arm = in_write(draw.randrange(12), draw.random())
        else:
            arm = after(draw.uniform(0, seconds), number)
        status = forked([*words, f"hydra.run.dir={folder}"], arm)
        if (folder / "config.yaml").exists() and not (folder / "metrics.json").exists():
            assert status in (-number, 128 + number), (status, Path("log.txt").read_text()[-3000:])
            if "twice" in way:
                forked(["resume", str(folder)], after(draw.uniform(0, seconds / 2), number))
            return folder


def trial(kills, seed):
    """Yields a line on each kill, and what then differs from the run that was left alone."""
    write_data()
    commands = {name: ["train", *f"{words} {COMMON}".split()] for name, words in RUNS.items()}
    seconds = {}
    for name, words in commands.items():
        for folder in (f"{name} warm-up", name):
            start = time.process_time()
            with contextlib.redirect_stdout(log := io.StringIO()), contextlib.redirect_stderr(log):
                assert main([*words, f"hydra.run.dir={folder}"]) == 0, log.getvalue()
            seconds[name] = time.process_time() - start
    for number, name, way in zip(range(kills), cycle(RUNS), cycle(WAYS)):
        folder = kill(commands[name], way, seconds[name], random.Random(f"{seed} {number}"))
        last = folder / "checkpoints/last.ckpt"
        step = torch.load(last, weights_only=True)["global_step"] if last.exists() else None
        status = forked(["resume", str(folder)], lambda: None)
        faults = differences(folder, name) if status == 0 else [f"exit status {status}"]
        yield f"{name}, {way}, resumed from step {step}", faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    with tempfile.TemporaryDirectory() as place, contextlib.chdir(place):
        same = 0
        for line, faults in trial(arguments.kills, arguments.seed):
            print(f"{line}: {f'DIFFERS in {faults[:3]}' if faults else 'the same bits'}")
            same += not faults
    print(f"{same} of {arguments.kills} runs ended as if never stopped")
    sys.exit(same < arguments.kills)
