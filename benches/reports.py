#!/usr/bin/env python3
"""Time report, compare and the opening of their pages on large runs.

One real episode of the mock model is copied, with varied rewards and times. The page needs
Playwright and Chromium, which `.ci/setup/60-reports` installs.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright  # type: ignore[import-not-found, unused-ignore]

from reading import ROOT, peak_mb, race

SAMPLES = 4
LANES = 64
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
SHOWN = "() => !document.querySelector('.passages:not(:has(.passage))')"


def run_one_episode(unirun: Path, scratch: Path, turns: int) -> Path:
    grader = {"entrypoint": "g.sh", "files": {"g.sh": "#!/bin/sh\necho '{\"reward\": 1}'"}}
    (scratch / "rows.jsonl").write_text(json.dumps({"prompt": "Do it.", "grader": grader}))
    config = scratch / "config.yaml"
    config.write_text(f"{{max_turns: {turns + 1}, run: {{dataset: rows.jsonl}}}}")
    serve = [sys.executable, str(ROOT / "benches/mock_model.py")]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(iter(server.stdout or [])).strip()
            model = (f"--base-url={url}", f"--model=calls-{turns}-latency-0")
            peak_mb(unirun, "run", "--config", config, "--out", scratch / "seed", *model)
        finally:
            server.terminate()
    return scratch / "seed"


def multiply(seed: Path, run: Path, episodes: int) -> None:
    original = seed / "episodes/0/0"
    result = json.loads((original / "result.json").read_text())
    files = [path for path in original.rglob("*") if path.is_file() and path.stem != "result"]
    chance, lanes = random.Random(run.name), [time.time()] * LANES
    for number in range(episodes):
        task, sample = divmod(number, SAMPLES)
        directory = run / f"episodes/task-{task}/{sample}"
        (directory / "artifacts").mkdir(parents=True)
        for path in files:
            shutil.copyfile(path, directory / path.relative_to(original))
        lane, seconds = lanes.index(min(lanes)), chance.expovariate(1 / 20)
        result |= {
            "task_id": f"task-{task}",
            "prompt_index": task,
            "sample_index": sample,
            "session_id": os.urandom(16).hex(),
            "reward": chance.choice([0.0, 1.0, 1.0, chance.random()]),
            "labels": {"category": f"category-{task % 12}"},
            "seconds": {"sandbox": 0.5, "agent": seconds, "grading": 1.5},
            "started_at": lanes[lane],
            "ended_at": lanes[lane] + seconds + 2,
        }
        lanes[lane] = result["ended_at"]
        (directory / "result.json").write_text(json.dumps(result))
    shutil.copy(seed / "run.json", run)


def time_page(path: Path, opened: str, chromium: str, rounds: int) -> None:
    opening, clicking = [], []
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=chromium, args=offline)
        for _ in range(rounds):
            page = browser.new_page(offline=True)
            began = time.monotonic()
            page.goto(path.as_uri())
            page.evaluate(PAINTED)
            opening.append(time.monotonic() - began)
            began = time.monotonic()
            page.locator("#grid .cell").first.dispatch_event("click")
            page.wait_for_function(SHOWN)
            clicking.append(time.monotonic() - began)
            page.close()
    size = path.stat().st_size / 1e6
    beside = sum(file.stat().st_size for file in path.parent.glob(f"{path.stem}-episodes/*")) / 1e6
    sizes = f"{size:.1f} MB on disk, and {beside:.1f} MB beside it"
    print(f"| Opening `{path.name}` | {statistics.median(opening):.2f} s | {sizes} |")
    print(f"| Opening {opened} | {statistics.median(clicking):.2f} s | |")


def measure(args: argparse.Namespace, runs: list[Path]) -> None:
    run, page = runs[0], runs[0].with_name("compare.html")
    baseline = run / "results.jsonl"
    race(
        args.rounds,
        {
            "`report`": lambda: peak_mb(args.unirun, "report", run),
            "`compare --json`": lambda: peak_mb(args.unirun, "compare", baseline, run, "--json"),
            f"`compare` of {len(runs)} runs, with the page": lambda: peak_mb(
                args.unirun, "compare", *runs, "--out", page
            ),
        },
    )
    time_page(run / "report.html", "an episode", args.chromium, args.rounds)
    time_page(page, "two episodes", args.chromium, args.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unirun", type=Path, default=ROOT / "target/release/unirun")
    parser.add_argument("--chromium", default="/usr/bin/chromium")
    parser.add_argument("--episodes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--runs", type=int, default=3, help="how many runs to compare")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    for episodes in args.episodes:
        with tempfile.TemporaryDirectory() as scratch:
            seed = run_one_episode(args.unirun, Path(scratch), args.turns)
            runs = [Path(scratch, f"run-{number}") for number in range(args.runs)]
            for run in runs:
                multiply(seed, run, episodes)
            print(f"{episodes} episodes of {args.turns} turns in each run")
            measure(args, runs)


if __name__ == "__main__":
    main()
