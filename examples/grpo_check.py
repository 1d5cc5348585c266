"""Trains SmolLM2-135M-Instruct for two GRPO steps on the CPU, through `unirun serve`.

It checks that the exported ids are the sampled ones, that their logprobs match when recomputed,
that rewards vary within a group, and that the weights change. UNIRUN is the binary's path.

    pip install torch transformers .
    python examples/grpo_check.py
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
import os
import shlex
import subprocess
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from trainer_hooks import Json, rollouts

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
UNIRUN = os.environ.get("UNIRUN", "unirun")
STEPS, SAMPLES, MAX_TOKENS = 2, 4, 8
CLIP, LOGPROB_TOLERANCE = 0.2, 1e-3

# The shorter the answer, the higher the reward.
GRADER = """#!/bin/sh
echo "{\\"reward\\": $((100 - $(wc -c < answer)))e-2}"
"""
CONFIG = {
    "grader": {"entrypoint": "grade.sh", "files": {"grade.sh": GRADER}},
    "agent": {"model": {"token_ids": True, "max_tokens_per_turn": MAX_TOKENS}},
}
BE_BRIEF = {"role": "system", "content": "Be brief."}
ROWS = [
    {"id": thing, "prompt": [BE_BRIEF, {"role": "user", "content": f"Name one {thing}."}]}
    for thing in ("animal", "city")
]

# A model call's prompt, and what was sampled after it.
Call = tuple[tuple[int, ...], tuple[int, ...]]


class Policy:
    """The model under training, which answers Chat Completions with ids as vLLM does."""

    def __init__(self) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        self.sampled: Counter[Call] = Counter()

    def complete(self, request: Json) -> Json:
        assert request["return_token_ids"] and request["logprobs"]
        inputs = self.tokenizer.apply_chat_template(
            request["messages"], add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        output = self.model.generate(
            **inputs,
            do_sample=True,
            top_k=0,
            max_new_tokens=request["max_tokens"],
            output_logits=True,
            return_dict_in_generate=True,
        )
        prompt = inputs["input_ids"][0].tolist()
        ids = output.sequences[0, len(prompt) :].tolist()
        logprobs = torch.cat(output.logits).log_softmax(-1)[range(len(ids)), ids].tolist()
        self.sampled[tuple(prompt), tuple(ids)] += 1

        text = self.tokenizer.decode(ids, skip_special_tokens=True)
        message: Json = {"role": "assistant", "content": text}
        # The model is too small to call tools, so wrap its first reply in a call that saves it.
        if request["messages"][-1]["role"] == "user":
            arguments = json.dumps({"command": f"printf %s {shlex.quote(text)} > answer"})
            message["tool_calls"] = [{"function": {"name": "shell", "arguments": arguments}}]
        choice = {
            "message": message,
            "finish_reason": "stop",
            "token_ids": ids,
            "logprobs": {"content": [{"logprob": logprob} for logprob in logprobs]},
        }
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(ids)}
        return {"choices": [choice], "prompt_token_ids": prompt, "usage": usage}

    def listen(self) -> str:
        complete = self.complete

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                reply = json.dumps(complete(request)).encode()
                self.send_response(200)
                self.end_headers()
                self.wfile.write(reply)

            def log_message(self, *_: Any) -> None:
                pass

        server = HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}/v1"

    def logprobs(self, sequence: Json) -> Any:
        """Returns the logprob of each response token under the current weights."""
        response = sequence["response_ids"]
        ids = torch.tensor([sequence["prompt_ids"] + response[:-1]])
        logits = self.model(ids, logits_to_keep=len(response)).logits[0]
        return logits.log_softmax(-1)[range(len(response)), response]


@contextlib.contextmanager
def serving(directory: Path) -> Iterator[None]:
    (directory / "config.yaml").write_text(json.dumps(CONFIG))
    command = [
        UNIRUN,
        "serve",
        "--config",
        f"{directory}/config.yaml",
        "--out",
        f"{directory}/rollouts",
    ]
    command += ["--listen", "127.0.0.1:0", "--concurrency", "4"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as service:
        try:
            assert service.stdout is not None
            address = json.loads(service.stdout.readline())
            os.environ["UNIRUN_URL"] = address["url"]
            if address["token_file"]:
                os.environ["UNIRUN_TOKEN"] = Path(address["token_file"]).read_text()
            yield
        finally:
            service.terminate()


def calls_in(sequence: Json) -> Iterator[Call]:
    seen = tuple(sequence["prompt_ids"])
    tokens = zip(sequence["response_mask"], sequence["response_ids"])
    for was_sampled, stretch in itertools.groupby(tokens, key=lambda token: token[0]):
        ids = tuple(token for _, token in stretch)
        if was_sampled:
            yield seen, ids
        seen += ids


def train(policy: Policy, optimizer: Any, sequences: list[Json]) -> float:
    """Runs one update. Returns the largest gap between exported and recomputed logprobs."""
    largest_gap = 0.0
    optimizer.zero_grad()
    for sequence in sequences:
        mask = torch.tensor(sequence["response_mask"], dtype=torch.bool)
        gaps = (policy.logprobs(sequence) - torch.tensor(sequence["response_logprobs"]))[mask]
        largest_gap = max(largest_gap, gaps.abs().max().item())
        ratio, advantage = gaps.exp(), sequence["advantage"]
        gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
        (-gain.mean() / len(sequences)).backward()
    optimizer.step()
    return largest_gap


def step(policy: Policy, optimizer: Any, base_url: str, run: Path) -> str:
    policy.sampled.clear()
    endpoint = {"base_url": base_url, "model": MODEL}
    results = asyncio.run(rollouts(ROWS, samples=SAMPLES, endpoint=endpoint, tag=run.name))
    assert [result.get("error") for result in results] == [None] * len(ROWS) * SAMPLES, results

    exported = subprocess.check_output([UNIRUN, "export", run])
    sequences = [json.loads(line) for line in exported.splitlines()]
    calls = Counter(call for sequence in sequences for call in calls_in(sequence))
    assert calls == policy.sampled, "the exported ids are not the sampled ones"

    rewards = [[it["reward"] for it in results if it["task_id"] == row["id"]] for row in ROWS]
    assert any(len(set(group)) > 1 for group in rewards), f"no group's rewards vary: {rewards}"

    before = [weights.detach().clone() for weights in policy.model.parameters()]
    gap = train(policy, optimizer, sequences)
    assert gap < LOGPROB_TOLERANCE, f"a recomputed logprob is off by {gap}"
    changed = sum(not torch.equal(*pair) for pair in zip(before, policy.model.parameters()))
    assert changed, "the weights did not change"
    return (
        f"{sum(calls.values())} calls in {len(sequences)} sequences, logprobs within {gap:.1e}, "
        f"rewards {rewards}, {changed} of {len(before)} tensors changed"
    )


def main() -> None:
    policy = Policy()
    base_url = policy.listen()
    # With no weight decay, only the rewards can move the weights.
    optimizer = torch.optim.Adam(policy.model.parameters(), lr=1e-5)
    with tempfile.TemporaryDirectory() as directory, serving(Path(directory)):
        for number in range(1, STEPS + 1):
            run = Path(directory, "rollouts", f"step-{number}")
            print(f"step {number}: {step(policy, optimizer, base_url, run)}", flush=True)


if __name__ == "__main__":
    main()
