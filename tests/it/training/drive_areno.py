"""Takes the hooks through AReno's own loaders, proxy and batch assembly, on a scripted engine."""

import asyncio
import json
import runpy
import sys
from types import SimpleNamespace

from areno.api.agentic import RolloutSession
from areno.api.data import PromptBatch, PromptItem
from areno.api.models import SamplingParams
from areno.api.rewards import load_reward_fn
from areno.api.trainers.policy_only import PolicyOnlyTrainer

HOOKS = sys.argv[1]


class Tokenizer:
    """A token is a character."""

    chat_template = "<tool_call>"

    def encode(self, text, **_):
        return list(map(ord, text))

    def decode(self, ids, **_):
        return "".join(map(chr, ids))

    def apply_chat_template(self, messages, tokenize=True, **_):
        text = "".join(f"{message['role']}: {message['content']}\n" for message in messages)
        return self.encode(text) if tokenize else text


class Engine:
    def __init__(self):
        self.answers = iter([42, 41, 0])
        self.sampled = []

    get_tokenizer = Tokenizer

    def dp_size(self):
        return 1

    def rollout_session(self, **options):
        return RolloutSession(self, **options)

    async def do_nothing(self):
        pass

    begin_rollout_session_async = sync_rollout_session_async = do_nothing
    end_rollout_session_async = do_nothing

    async def rollout_token_batch_async(self, prompts, *_):
        seen, text = Tokenizer().decode(prompts[0]), "Done."
        if "6 * 7" in seen and "tool: " not in seen:
            arguments = {"command": f"echo {next(self.answers)} > answer"}
            text = f"<tool_call>{json.dumps({'name': 'shell', 'arguments': arguments})}</tool_call>"
        ids = Tokenizer().encode(text)
        if "6 * 7" in seen:
            self.sampled.append([prompts[0], ids])
        sequence = SimpleNamespace(resp_tokens=ids, resp_logprobs=[-0.25] * len(ids))
        return [SimpleNamespace(sequences=[sequence])]


def main():
    load = runpy.run_path(HOOKS)["load_training_dataset"]
    records = load("rows.jsonl", default_loader=None, load_dataset=None, load_from_disk=None)
    items = [PromptItem(record["prompt"], None, [0], record) for record in records]
    config = SimpleNamespace(n_samples=3, agent_fn=HOOKS, resolved_max_running_prompts=lambda: 4)
    engine = Engine()
    trainer = PolicyOnlyTrainer(
        config, instance=engine, dataset=records, reward_fn=load_reward_fn(HOOKS), loss_fn=None
    )
    prompts = PromptBatch(items, len(items), 0, 0)
    batch = asyncio.run(trainer._run_agentic_rollout(SamplingParams(), prompts))
    trained_on = [
        [ids[: mask.index(True)], ids[mask.index(True) :]]
        for ids, mask in zip(batch.token_rows, batch.response_masks)
    ]
    rewarded = zip(batch.rewards, (record.completion for record in batch.reward_records))
    shown = {"rewarded": rewarded, "trained_on": trained_on, "sampled": engine.sampled}
    print(json.dumps({name: sorted(values) for name, values in shown.items()}))


if __name__ == "__main__":
    main()
