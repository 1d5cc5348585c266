"""Runs mini-swe-agent on the task that arrives on stdin, and prints its submission."""

import importlib
import json
import os
import sys
from typing import Any

NOT_STARTED = 127
# The proxy enforces the timeouts.
REQUEST_TIMEOUT = 86_400


def load(module: str) -> Any:
    try:
        return importlib.import_module(f"minisweagent.{module}")
    except ImportError as error:
        print(error, file=sys.stderr)
        sys.exit(NOT_STARTED)


def main() -> int:
    request = json.load(sys.stdin)
    config = load("utils.serialize").recursive_merge(
        load("config").get_config_from_spec(load("config").builtin_config_dir / "mini.yaml"),
        {
            "agent": {
                **request["agent"],
                "cost_limit": 0,
                "output_path": os.path.join(os.environ["UNIRUN_LOG_DIR"], "mini.traj.json"),
            },
            "model": {
                "model_name": f"openai/{os.environ['OPENAI_MODEL']}",
                "model_kwargs": {"timeout": REQUEST_TIMEOUT},
            },
        },
        request["config"],
    )
    model = load("models").get_model(config=config["model"])
    environment = load("environments.local").LocalEnvironment(**config["environment"])
    agent = load("agents.default").DefaultAgent(model, environment, **config["agent"])
    result = agent.run(request["task"])
    print(result.get("submission", ""))
    print(result.get("exit_status"), file=sys.stderr)
    return 0 if result.get("exit_status") == "Submitted" else 1


if __name__ == "__main__":
    sys.exit(main())
