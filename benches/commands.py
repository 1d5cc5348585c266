#!/usr/bin/env python3
"""Times every command on a small input and on one ten times its size.

    pip install . math-verify pyarrow
    benches/commands.py [--image IMAGE] [PATTERN...]

Each input is generated. A pattern selects the cases whose names contain it. Time and memory should
grow no faster than the input, so growth should be at most 10.
"""

from __future__ import annotations

import argparse
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from cases import datasets, episodes, harbor, service, sets
from cases.bench import Bench, Case, import_image
from reading import ROOT, peak_mb
from run_peer import mock_model

CASES = episodes.CASES | harbor.CASES | sets.CASES | datasets.CASES | service.CASES


def measure(bench: Bench, case: Case, size: int) -> tuple[float, float]:
    bench.directory.mkdir()
    # Prepare the input in a separate process, because a child inherits its parent's peak memory.
    with ProcessPoolExecutor(1) as pool:
        command = pool.submit(case, bench, size).result()
    if not Path(command[0]).is_absolute():
        command.insert(0, str(bench.unirun))
    began = time.monotonic()
    megabytes = peak_mb(*command)
    seconds = time.monotonic() - began
    subprocess.run(["rm", "-rf", bench.directory], check=True)
    return seconds, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--unirun", type=Path, default=ROOT / "target/release/unirun")
    parser.add_argument("--image", default="bench-base:latest")
    args = parser.parse_args()

    print("| Job | Size | Time | Peak MB | Ten times the size | Peak MB | Growth |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch, mock_model() as base_url:
        import_image(args.unirun, args.image, Path(scratch, "store"))
        bench = Bench(Path(scratch, "case"), args.unirun.resolve(), args.image, base_url)
        for name, (case, size) in CASES.items():
            if any(pattern in name for pattern in args.patterns):
                small, large = measure(bench, case, size), measure(bench, case, 10 * size)
                cells = " | ".join(f"{it[0]:.2f} s | {it[1]:.0f}" for it in (small, large))
                print(f"| {name} | {size:,} | {cells} | {large[0] / small[0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
