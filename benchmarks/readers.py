"""How the time and memory of each reader grow with its file.

Each file is generated, then read into batches by a process of its own.
"""

import gc
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path

import duckdb
import numpy as np
from memory import process_peak_mib
from timing import print_header, print_row, run_tables

from rnnlab.data.classification import ClassificationData
from rnnlab.data.forecasting import ForecastingData
from rnnlab.data.pairs import PairData
from rnnlab.data.sentences import SentenceData
from rnnlab.data.tagged import TaggedData
from rnnlab.data.text import TextData
from rnnlab.data.vectors import VectorFile

SCALES = (1, 10)
READERS = {
    "characters.txt": TextData,
    "words.txt": partial(TextData, level="word"),
    "texts.tsv": ClassificationData,
    "texts.jsonl": ClassificationData,
    "sentences.tsv": SentenceData,
    "columns.conll": TaggedData,
    "trees.conllu": TaggedData,
    "pairs.tsv": PairData,
    "more_rows.csv": ForecastingData,
    "more_columns.csv": ForecastingData,
    "more_series.csv": ForecastingData,
}


def texts(rows: int) -> Iterator[tuple[str, int]]:
    for row in range(rows):
        yield " ".join(f"w{int(50_000 ** random.random())}" for _ in range(20)), row % 2


def hour(number: int) -> datetime:
    return datetime(2000, 1, 1) + timedelta(hours=number)


def numbers(count: int) -> str:
    return ",".join(f"{random.gauss(0, 5):.12f}" for _ in range(count))


def lines(name: str, scale: int) -> Iterator[str]:
    """At scale 1, the texts are about as many as SST-2's, and the values as ETTh1's."""
    if name.endswith(".txt"):
        yield from (text for text, _ in texts(7000 * scale))
    elif name == "pairs.tsv":
        yield from (f"{text}\t{text[:40]}" for text, _ in texts(7000 * scale))
    elif "conll" in name:
        form = "{0}\t{1}\t_\tT{2}" + "\t_" * 6 if name.endswith("u") else "{1} T{2}"
        for text, _ in texts(7000 * scale):
            yield from (form.format(i, w, len(w)) for i, w in enumerate(text.split(), start=1))
            yield ""
    elif name == "vectors.vec":
        vector = " ".join(f"{random.gauss(0, 1):.5f}" for _ in range(100))
        yield from (f"w{rank} {vector}" for rank in range(20_000 * scale))
    elif name in ("texts.tsv", "sentences.tsv"):
        yield from (f"{text}\t{label}" for text, label in texts(7000 * scale))
    elif name == "texts.jsonl":
        yield from (json.dumps({"text": t, "label": label}) for t, label in texts(7000 * scale))
    elif name == "more_rows.csv":
        yield from (f"{hour(row)},{numbers(7)}" for row in range(17_000 * scale))
    elif name == "more_columns.csv":
        yield from (f"{hour(row)},{numbers(100 * scale)}" for row in range(1200))
    else:
        yield "id,date,value"
        for series in range(100 * scale):
            yield from (f"s{series},{hour(row)},{numbers(1)}" for row in range(600))


def parse_by_hand(path: Path) -> object:
    """The least that a user's own reader does: no checks, no splits, no batches."""
    if path.suffix == ".csv":
        return duckdb.read_csv(path).fetchnumpy()
    with path.open(encoding="utf-8") as file:
        if path.suffix == ".vec":
            return np.array([line.split()[1:] for line in islice(file, 10_000)], np.float32)
        if path.name == "characters.txt":
            tokens = file.read()
        elif path.suffix == ".jsonl":
            tokens = [word for line in file for word in json.loads(line)["text"].split()]
        elif "conll" in path.suffix:
            places = (1, 3) if path.suffix == ".conllu" else (0, 1)
            tokens = [fields[i] for fields in map(str.split, file) if fields for i in places]
        else:
            tokens = file.read().split()
    numbers = {token: n for n, (token, _) in enumerate(Counter(tokens).most_common())}
    return np.fromiter(map(numbers.get, tokens), np.int64)


def measure(path: Path) -> None:
    """Prints CPU seconds, those of `parse_by_hand`, and the megabytes that the peak rose by."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)  # as the commands do
    peak, start = process_peak_mib(), time.process_time()
    if path.suffix == ".vec":
        VectorFile(path).read([f"w{rank}" for rank in range(10_000)], extra=0)
    else:
        READERS[path.name](train=path).read(["train", "val", "test"])
    rise, end = process_peak_mib() - peak, time.process_time()
    parse_by_hand(path)
    print(f"{end - start:.2f} {time.process_time() - end:.2f} {rise:.0f}")


def growth() -> None:
    """At a usual size and at ten times that. Memory is the rise of the process's peak.

    Parsing alone is DuckDB's `read_csv` for series, and otherwise a few lines of plain Python.
    """
    print_header("File", "MB", "CPU seconds", "Parsing alone", "Memory, MiB")
    with tempfile.TemporaryDirectory() as folder:
        for path in (Path(folder, name) for name in (*READERS, "vectors.vec")):
            results = []
            for scale in SCALES:
                with path.open("w") as file:
                    file.writelines(f"{line}\n" for line in lines(path.name, scale))
                code = "import readers, sys; readers.measure(readers.Path(sys.argv[1]))"
                command = [sys.executable, "-c", code, path]
                output = subprocess.check_output(command, cwd=sys.path[0], text=True)
                figures = output.splitlines()[-1]  # DuckDB draws a progress bar when it is slow.
                results.append([f"{path.stat().st_size / 1e6:.1f}", *figures.split()])
            print_row(f"`{path.name}`", *map(" → ".join, zip(*results, strict=True)))


if __name__ == "__main__":
    run_tables(__doc__, growth)
