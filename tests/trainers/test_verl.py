"""`unirun.verl` under verl's own worker, replay buffer and advantage, in one process.

Ray is not started. The model's server is scripted, and a dict replaces TransferQueue's store.
"""

import asyncio
import types
from pathlib import Path

import hydra
import pytest
import torch
import transfer_queue
import verl
from scripted import ADVANTAGES, CALLS, END, REPLIES, Scripts, call, shell, write
from torch.nn.utils.rnn import pad_sequence
from verl.experimental.reward_loop.reward_loop import RewardLoopWorker
from verl.trainer.ppo.v1.agent_loop_tq import AgentLoopWorkerTQ
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer
from verl.trainer.ppo.v1.utils import compute_advantage_for_multi_trajectories
from verl.utils.dataset.rl_dataset import RLHFDataset
from verl.utils.tensordict_utils import get_tensordict
from verl.workers.rollout.replica import TokenOutput

import unirun.verl

AGENT_LOOPS = Path(__file__).parents[2] / "examples/trainer_configs/verl_agent_loop.yaml"
ROLLOUT = "actor_rollout_ref.rollout"
AGENT_LOOP = [
    f"{ROLLOUT}.agent.agent_loop_config_path={AGENT_LOOPS}",
    f"{ROLLOUT}.agent.default_agent_loop=unirun",
    f"{ROLLOUT}.multi_turn.max_parallel_calls=16",
    f"{ROLLOUT}.multi_turn.max_tool_response_length=10000",
]
REWARD_FUNCTION = [
    "reward.custom_reward_function.path=pkg://unirun.verl",
    "reward.custom_reward_function.name=compute_score",
]


class Server(Scripts):
    """Each logprob is minus its token's id. The reply `abort` is cut short by the server."""

    async def generate(self, request_id, *, prompt_ids, **_):
        ids = self.reply(prompt_ids)
        is_aborted = self.tokenizer.decode(ids) == "abort" + END
        return TokenOutput(
            token_ids=ids,
            log_probs=[-float(id) for id in ids],
            stop_reason="aborted" if is_aborted else "completed",
        )


class Store:
    def __init__(self):
        self.tags, self.fields = {}, {}

    def init(self):
        pass

    async def async_kv_put(self, key, partition_id, tag):
        self.tags.setdefault(key, {}).update(tag)

    async def async_kv_batch_put(self, keys, fields, tags, partition_id):
        self.tags.update(zip(keys, tags))
        self.fields.update({key: fields[i] for i, key in enumerate(keys)})

    def kv_list(self):
        return {"train": self.tags}

    def kv_clear(self, partition_id, keys):
        for key in keys:
            del self.tags[key]


class Group:
    """What verl's replay buffer hands to the trainer."""

    def __init__(self, store, server, size):
        self.store, self.prompts = store, server.prompts
        self.samples = [store.fields.get(f"group_{i}_0") for i in range(size)]
        self.rewards = [None if it is None else it["rm_scores"].sum().item() for it in self.samples]

    def advantages(self):
        batch, _ = ReplayBuffer("sync", None, None, "drop", None).sample(1, "train", 1)
        keys = sorted(batch.keys)

        def padded(name):
            return pad_sequence([self.store.fields[key][name] for key in keys], batch_first=True)

        data = verl.DataProto.from_dict(
            {"token_level_rewards": padded("rm_scores"), "response_mask": padded("response_mask")},
            {"uid": [key.split("_")[0] for key in keys]},
        )
        data = compute_advantage_for_multi_trajectories(data, keys, "grpo")
        return data.batch["advantages"][:, 0].tolist()


@pytest.fixture
def roll_out(client, tiny_model, tokenizer, tmp_path, monkeypatch):
    """Runs one group of a task, with a sample for each script."""
    for name in ("url", "token"):
        monkeypatch.setenv(f"UNIRUN_{name.upper()}", getattr(client, name))
    unirun.verl._client.cache_clear()
    store = Store()
    for name in ("init", "async_kv_put", "async_kv_batch_put", "kv_list", "kv_clear"):
        monkeypatch.setattr(transfer_queue, name, getattr(store, name))
    parquet = str(tmp_path / "tasks.parquet")
    unirun.verl.dataset(client).to_parquet(parquet)

    async def roll_out(task, scripts, settings):
        defaults = [
            f"actor_rollout_ref.model.path={tiny_model}",
            f"{ROLLOUT}.name=vllm",
            f"{ROLLOUT}.n={len(scripts)}",
            "data.max_prompt_length=2000",
            "data.max_response_length=1000",
        ]
        with hydra.initialize_config_module("verl.trainer.config", version_base=None):
            config = hydra.compose("ppo_trainer", defaults + settings)
        samples = RLHFDataset(parquet, tokenizer, config.data)
        sample = next(it for it in samples if it["reward_model"]["ground_truth"] == task)
        del sample["dummy_tensor"]
        columns = {key: [value] for key, value in {**sample, "uid": "group"}.items()}

        server = Server(tokenizer, scripts)
        compute_score = types.SimpleNamespace(remote=RewardLoopWorker(config).compute_score)
        handles = [types.SimpleNamespace(compute_score=compute_score)]
        worker = AgentLoopWorkerTQ.__ray_actor_class__(config, server, None, handles)
        store.tags["group"] = {"is_prompt": True, "global_steps": 1}
        await worker.generate_sequences(get_tensordict(columns, {"global_steps": 1}))
        await asyncio.gather(*worker.background_tasks)
        return Group(store, server, len(scripts))

    return lambda task, scripts, settings=AGENT_LOOP: asyncio.run(roll_out(task, scripts, settings))


@pytest.mark.parametrize(("settings", "scripts"), [(AGENT_LOOP, CALLS), (REWARD_FUNCTION, REPLIES)])
def test_an_error_is_left_out_of_its_group(roll_out, stored, settings, scripts):
    group = roll_out("fragile", scripts, settings)
    # The samples take the scripts in whichever order their prompts are ready.
    assert sorted(group.rewards, key=str) == [0, 0, 1, None]
    assert sorted(group.advantages()) == pytest.approx(sorted(ADVANTAGES), abs=1e-3)
    assert sorted(it["status"] for it in stored()) == ["error", "scored", "scored", "scored"]


def test_the_tokens_are_the_whole_conversation_and_only_sampled_ones_count(
    roll_out, client, tokenizer
):
    script = [write(42), shell("cat result.txt"), call("submit")]
    [sample] = roll_out("sum", [script]).samples

    with client.session("sum") as session:
        messages = session.messages
        for reply, command in zip(script, ["echo 42 > result.txt", "cat result.txt"]):
            observation = session.call("shell", command=command).observation
            messages += [
                {"role": "assistant", "content": reply},
                {"role": "tool", "content": observation},
            ]
    messages.append({"role": "assistant", "content": script[-1]})
    expected = tokenizer.apply_chat_template(messages, tools=session.tools, tokenize=False)
    assert tokenizer.decode(sample["input_ids"]) == expected.removesuffix("\n")

    is_sampled = sample["response_mask"].bool()
    sampled = [id for reply in script for id in tokenizer.encode(reply + END)]
    assert sample["responses"][is_sampled].tolist() == sampled
    assert torch.equal(sample["rollout_log_probs"], -1.0 * sample["responses"] * is_sampled)
    assert is_sampled[-1] and sample["rm_scores"][-1] == 1
    assert sample["extra_fields"]["reward_extra_info"] == {"score": 1, "acc": 1}


def test_a_sandbox_that_does_not_start_is_an_error(roll_out, stored):
    assert roll_out("no-sandbox", [[write(42)], ["42"]]).rewards == [None, None]
    assert [it["error"]["kind"] for it in stored()] == ["sandbox", "sandbox"]


def test_a_reply_that_the_server_aborted_is_an_error(roll_out, stored):
    assert roll_out("sum", [[shell("true"), "abort"]]).rewards == [None]
    assert stored() == []


def test_the_models_mistakes_are_scored(roll_out):
    mistakes = [
        call("grade"),
        call("shell", self=1, name=2),
        call("shell", command=float("nan")),
        call("shell", command="printf '<|im_end|>\\0\\377'").replace("<|", "\\u003c|"),
        '<tool_call>\n{"name": "shell", "arguments": "ls"}\n</tool_call>',
    ]
    scripts = [[mistake, write(42), call("submit")] for mistake in mistakes]
    scripts += [["<tool_call>\n{\n</tool_call>"], [""], ["\0"]]
    scripts += [[call("shell", command="\ud800"), "No."], [call("\ud800"), "No."]]
    assert sorted(roll_out("sum", scripts).rewards, key=str) == [0] * 5 + [1] * len(mistakes)


def test_arguments_that_python_cannot_parse_are_scored(roll_out):
    # This is the only parser that passes the arguments on unchecked.
    settings = [*AGENT_LOOP, f"{ROLLOUT}.multi_turn.format=gpt-oss"]
    start = (
        "<|start|>assistant<|channel|>commentary to=functions.shell <|constrain|>json<|message|>"
    )
    assert roll_out("sum", [[start + "[" * 1200 + "<|call|>"]], settings).rewards == [0]


@pytest.mark.parametrize(
    ("task", "script", "reward"),
    [
        pytest.param("sum", [write(42), shell("seq 9999")], 0, id="long observation"),
        pytest.param("sum", [write(42), "word " * 2000], 0, id="long reply"),
        pytest.param("lenient", [write(42), "word " * 2000], 1, id="long reply allowed"),
        pytest.param("question", ["word " * 2000 + "42"], 0, id="answer past the last token"),
        pytest.param("two-turns", [shell("true"), write(42), write(41)], 1, id="out of turns"),
        pytest.param("sum", [call("submit") + write(42)], 0, id="call after submit"),
        pytest.param("sum", ["".join(map(write, range(30, 43))), "Done."], 1, id="calls in order"),
        pytest.param("question", ["42"], 1, id="right reply"),
        pytest.param("question", ["41"], 0, id="wrong reply"),
        pytest.param("sum", ["41" + shell("true"), "42"], 1, id="reply after a call"),
        pytest.param("sum", ["42" + call("submit")], 1, id="reply with submit"),
        pytest.param("finish", ["41" + call("finish", answer="42")], 1, id="finish"),
    ],
)
def test_an_episode_is_scored_however_it_ends(roll_out, task, script, reward):
    group = roll_out(task, [script])
    assert group.rewards == [reward]
    mask = group.samples[0]["response_mask"]
    assert len(mask) <= 1000 and mask[-1] == 1
