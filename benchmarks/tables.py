"""How the time and memory of reading a table grow with its size.

    python benchmarks/tables.py

Each file is generated, then read into batches by a process of its own. Prints a Markdown table.
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

from timing import machine, print_header, print_row

from rnnlab.data.classification import ClassificationData
from rnnlab.data.forecasting import ForecastingData

SCALES = (1, 10)


def texts(rows: int) -> Iterator[tuple[str, int]]:
    for row in range(rows):
        yield " ".join(f"w{int(50_000 ** random.random())}" for _ in range(20)), row % 2


def hour(number: int) -> datetime:
    return datetime(2000, 1, 1) + timedelta(hours=number)


def numbers(count: int) -> str:
    return ",".join(f"{random.gauss(0, 5):.12f}" for _ in range(count))


def lines(name: str, scale: int) -> Iterator[str]:
    """At scale 1, the texts are about as many as SST-2's, and the values as ETTh1's."""
    if name == "texts.tsv":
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


def measure(path: Path) -> None:
    """Prints CPU seconds, and the megabytes that the peak rose by."""
    import duckdb  # noqa: F401  (its import is no part of the growth)

    data = (ClassificationData if path.stem == "texts" else ForecastingData)(train=path)
    peak, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    data.read(["train", "val", "test"])
    rise = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
    print(f"{time.process_time() - start:.2f} {rise / 1024:.0f}")


def main() -> None:
    random.seed(0)
    print(machine())
    print_header("File", "MB", "CPU seconds", "Memory, MB")
    names = "texts.tsv", "texts.jsonl", "more_rows.csv", "more_columns.csv", "more_series.csv"
    with tempfile.TemporaryDirectory() as folder:
        for path in (Path(folder, name) for name in names):
            results = []
            for scale in SCALES:
                with path.open("w") as file:
                    file.writelines(f"{line}\n" for line in lines(path.name, scale))
                output = subprocess.check_output([sys.executable, __file__, path], text=True)
                results.append([f"{path.stat().st_size / 1e6:.1f}", *output.split()])
            print_row(path.name, *(" → ".join(pair) for pair in zip(*results, strict=True)))


if __name__ == "__main__":
    measure(Path(sys.argv[1])) if sys.argv[1:] else main()
