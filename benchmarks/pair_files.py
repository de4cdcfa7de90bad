"""Time and memory of reading pairs, at a file's own size and at ten times that.

python benchmarks/pair_files.py tasks_train_simple.txt
"""

import resource
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

from rnnlab.data import read_text
from rnnlab.data.pairs import PairData


def measure(text: str, copies: int) -> tuple[int, float, float]:
    """Pairs, CPU seconds up to the last batch of an epoch, and the process's peak in MB."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "pairs.txt")
        with path.open("w", encoding="utf-8") as file:
            file.writelines([text] * copies)
        start = process_time()
        data = PairData(train=path)
        data.read(["train", "val"])
        pairs = sum(batch.mask.shape[1] for split in data.batches.values() for batch in split)
    return pairs, process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    text = read_text(Path(sys.argv[1])).rstrip("\n") + "\n"
    _, _, at_rest = measure("a\tb\nc\td\n", 1)  # imports what the reader needs
    print("| Pairs | CPU seconds | Added peak memory, MB |\n| --- | --- | --- |")
    for copies in (1, 10):
        pairs, seconds, peak = measure(text, copies)
        print(f"| {pairs:,} | {seconds:.1f} | {peak - at_rest:.0f} |")
