"""unirun: UNIRUN is the binary's path, and UNIRUN_SANDBOX is the `sandbox` block as JSON."""

from __future__ import annotations

import json
import os
import subprocess

from workloads import GRADE_COMMAND, PROMPT, DriverArgs


def main() -> None:
    args = DriverArgs.parse()
    sandbox = json.loads(os.environ["UNIRUN_SANDBOX"])
    if sandbox["provider"] == "docker" or sandbox.get("read_only") is False:
        key, value = args.label.split("=")
        sandbox |= {"image": args.image, "labels": {key: value}}
    row = {
        "prompt": PROMPT,
        "grader": {"command": ["sh", "-c", GRADE_COMMAND], "score": "exit_code"},
    }
    (args.out / "rows.jsonl").write_text(f"{json.dumps(row)}\n" * args.episodes)
    (args.out / "config.yaml").write_text(json.dumps({"sandbox": sandbox}))
    command = [
        *(os.environ["UNIRUN"], "run", "--config", "config.yaml", "--dataset", "rows.jsonl"),
        *("--base-url", args.base_url, "--model", args.model, "--out", "run"),
        *("--concurrency", str(args.concurrency)),
    ]
    subprocess.run(command, cwd=args.out, check=True)
    results = (args.out / "run" / "results.jsonl").read_text().splitlines()
    args.report(sum(json.loads(result)["reward"] == 1 for result in results))


if __name__ == "__main__":
    main()
