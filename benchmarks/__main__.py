"""Times rnnlab beside its peers on the CPU, once their results agree.

python benchmarks                  everything; writes outputs/benchmarks.md and speed.svg
python benchmarks cells layers     some parts
python benchmarks/cells.py --help  a part's own tables and options

It needs the `benchmark` extra, and a C++ compiler for `torch.compile`.
"""

import argparse
import subprocess
import sys
from pathlib import Path

PARTS = (
    *("cells", "layers", "training", "decoding", "tasks"),
    *("index_linear", "sparse_forms", "sparse_files", "readers", "sweeps"),
)


def main() -> int:
    parser = argparse.ArgumentParser(
        "python benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--out", type=Path, default=Path("outputs"), help="a folder")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    options.out.mkdir(parents=True, exist_ok=True)
    failed = []
    with (options.out / "benchmarks.md").open("w", encoding="utf-8") as report:

        def show(text: str) -> None:
            for file in (sys.stdout, report):
                print(text, end="", file=file, flush=True)

        for part in options.parts or PARTS:
            show(f"\n## {part}\n\n")
            # A process for each, so that one part's threads and memory cannot slow the next.
            command = [sys.executable, "-X", "utf8", Path(__file__).with_name(f"{part}.py")]
            command += ["--chart", options.out / "speed.svg"] if part == "cells" else []
            with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
                for line in process.stdout or ():
                    show(line)
            failed += [part] if process.returncode else []
        if failed:
            show(f"\nFailed: {', '.join(failed)}\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
