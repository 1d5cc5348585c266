"""`unirun.trl` under TRL's own trainers."""

import asyncio
import contextlib
import functools
import json
import math
import os
import pickle
import queue
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import trl
from datasets import Dataset
from scripted import ADVANTAGES, CALLS, REPLIES, REWARDS, SMOL, Scripts, call, shell, write
from transformers.utils import get_json_schema
from trl import AsyncGRPOConfig, GRPOConfig, GRPOTrainer
from trl.trainer.async_grpo_trainer import AsyncRolloutWorker, TurnRecord

import unirun.trl
from unirun._signatures import as_method

ROOT = Path(__file__).parents[2]
ON_CPU = {"use_cpu": True, "bf16": False, "report_to": "none"}
QUICK = {**ON_CPU, "save_strategy": "no", "gradient_checkpointing": False, "logging_steps": 1}


class Recorded(GRPOTrainer):
    """Keeps each sample's reward, advantage and reply, as the trainer saw them."""

    def __init__(self, *args, **keys):
        super().__init__(*args, **keys)
        self.rewards, self.advantages, self.completions = [], [], []

    def _calculate_rewards(self, inputs, prompts, completions, ids):
        rewards = super()._calculate_rewards(inputs, prompts, completions, ids)
        self.rewards += [None if math.isnan(it) else it for it in rewards[:, 0].tolist()]
        self.completions += completions
        return rewards

    def _generate_and_score_completions(self, inputs):
        batch = super()._generate_and_score_completions(inputs)
        self.advantages += batch["advantages"].tolist()
        return batch


class Scripted(Recorded):
    def __init__(self, scripts, *args, **keys):
        super().__init__(*args, **keys)
        self.scripts = Scripts(self.processing_class, scripts)

    def _generate_single_turn(self, prompt_ids, images, num_generations):
        return [self.scripts.reply(ids) for ids in prompt_ids], None, None

    def compute_loss(self, model, *args, **keys):
        # The real loss would take most of these tests' time, and runs after all that they check.
        return 0 * next(model.parameters()).sum()


def only(client, *tasks):
    return unirun.trl.dataset(client).filter(lambda sample: sample["row"] in tasks)


@pytest.fixture
def train(client, tiny_model, tmp_path):
    """Trains on one group of a task, with a sample for each script."""

    def train(task, scripts, *, sessions=True, other_rewards=(), **settings):
        settings = {"max_steps": 1, "max_completion_length": 1000, **QUICK, **settings}
        size = len(scripts)
        trainer = Scripted(
            scripts,
            tiny_model,
            args=GRPOConfig(
                tmp_path, num_generations=size, per_device_train_batch_size=size, **settings
            ),
            train_dataset=only(client, task),
            environment_factory=unirun.trl.environment_factory(client, task) if sessions else None,
            reward_funcs=[*unirun.trl.reward_funcs(client), *other_rewards],
        )
        trainer.train()
        return trainer

    return train


def test_smollm2_trains_for_two_steps_on_rewards_from_sandboxes(client, stored, tmp_path):
    settings = {"num_generations": 4, "per_device_train_batch_size": 4, "max_completion_length": 8}
    trainer = Recorded(
        SMOL,
        # With no weight decay and no KL term, only the rewards can move the weights.
        args=GRPOConfig(tmp_path, max_steps=2, weight_decay=0, beta=0, **settings, **QUICK),
        train_dataset=only(client, "animal", "city"),
        reward_funcs=unirun.trl.reward_funcs(client),
    )
    before = [weights.detach().clone() for weights in trainer.model.parameters()]
    trainer.train()

    replies = [message["content"] for [message] in trainer.completions]
    assert trainer.rewards == pytest.approx([2 - len(it.encode()) / 100 for it in replies])
    assert sorted(trainer.rewards) == pytest.approx(sorted(it["reward"] for it in stored()))
    assert len(trainer.rewards) == 8
    assert len(set(trainer.rewards[:4])) > 1 and len(set(trainer.rewards[4:])) > 1
    norms = [log["grad_norm"] for log in trainer.state.log_history if "grad_norm" in log]
    assert len(norms) == 2 and all(0 < norm < math.inf for norm in norms)
    assert not any(map(torch.equal, before, trainer.model.parameters()))


def test_the_example_trains_on_a_new_project(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run([os.environ["UNIRUN"], "init"], check=True)
    solution = Path("tasks/top-word/solution/words.py").read_text()
    solve = call(
        "str_replace_editor", command="create", path="/workspace/solved.py", file_text=solution
    )
    scripts = [[solve, shell("mv solved.py words.py"), "Done."], ["I give up."]]
    trainers = []

    def trainer(model, **keys):
        trainers.append(Scripted(scripts, tiny_model, **keys))
        return trainers[-1]

    settings = {"max_steps": 1, "num_generations": 2, "per_device_train_batch_size": 2, **QUICK}
    monkeypatch.setattr(trl, "GRPOTrainer", trainer)
    monkeypatch.setattr(trl, "GRPOConfig", functools.partial(GRPOConfig, **settings))
    runpy.run_path(ROOT / "examples/train_trl.py")
    assert trainers[0].rewards == [1, 0]


@pytest.mark.parametrize(("sessions", "scripts"), [(True, CALLS), (False, REPLIES)])
def test_an_error_has_no_advantage_and_is_left_out_of_its_group(train, stored, sessions, scripts):
    trainer = train("fragile", scripts, sessions=sessions)
    assert trainer.rewards == REWARDS
    assert trainer.advantages == pytest.approx([*ADVANTAGES, 0], abs=1e-3)
    assert trainer.state.log_history[0]["unirun/error_rate"] == 0.25
    assert sorted(it["status"] for it in stored()) == ["error", "scored", "scored", "scored"]


def test_beside_another_reward_an_error_is_neutral_with_normalize_then_sum(train):
    def constant(completions, **_):
        return [1.0] * len(completions)

    settings = {"other_rewards": [constant], "multi_objective_aggregation": "normalize_then_sum"}
    trainer = train("fragile", REPLIES, sessions=False, **settings)
    assert trainer.advantages[3] == pytest.approx(0, abs=1e-3)
    assert trainer.advantages[0] > 0 > trainer.advantages[1]
    with pytest.raises(unirun.UnirunError, match="normalize_then_sum"):
        train("fragile", REPLIES, sessions=False, other_rewards=[constant])


def test_a_sandbox_that_does_not_start_is_an_error(train, stored):
    trainer = train("no-sandbox", [[write(42), "42"], ["42"]])
    assert (trainer.rewards, trainer.advantages) == ([None, None], [0, 0])
    assert [it["error"]["kind"] for it in stored()] == ["sandbox", "sandbox"]


def test_a_lost_call_is_an_error_although_the_session_could_be_graded(train, monkeypatch):
    real = unirun.AsyncSession.call

    async def lose_one(self, name, arguments):
        if "lost" in str(arguments):
            raise unirun.Unavailable("the connection was reset")
        return await real(self, name, arguments)

    monkeypatch.setattr(unirun.AsyncSession, "call", lose_one)
    scripts = [[shell("echo 42 > result.txt # lost"), "Done."], [write(42), "Done."]]
    assert train("sum", scripts).rewards == [None, 1]


def test_the_models_mistakes_are_scored(train):
    mistakes = [
        call("grade"),
        call("reset", row="question"),
        call("shell", self=1, name=2),
        call("shell", command="\ud800"),
        call("shell", command=float("nan")),
        '<tool_call>\n{"name": "shell", "arguments": "ls"}\n</tool_call>',
    ]
    scripts = [[mistake, write(42), "Done."] for mistake in mistakes]
    scripts += [["<tool_call>\n{\n</tool_call>"], [""], ["\0"]]
    assert train("sum", scripts).rewards == [1] * len(mistakes) + [0] * 3


def test_running_out_of_tokens_is_scored_as_it_is_under_run(train, stored):
    long_reply = "word " * 2000
    scripts = [
        [write(42), long_reply],
        [shell("echo 42 > result.txt; seq 9999")],
        [write(42) + "\n" + call("submit"), long_reply],
    ]
    assert train("sum", scripts).rewards == [0, 0, 1]
    assert sorted(it["stop_reason"] for it in stored()) == ["finished", *["token_limit"] * 2]


def test_a_call_after_the_end_changes_nothing(train):
    scripts = [
        [write(42), call("submit"), write(41), "Done."],
        [shell("true"), shell("true"), write(42), "Done."],
    ]
    assert train("two-turns", scripts).rewards == [1, 0]


def test_the_calls_of_one_reply_run_in_order(train):
    calls = [shell(f"echo {number} > result.txt") for number in range(30, 43)]
    scripts = [["\n".join(calls), "Done."], ["\n".join(reversed(calls)), "Done."]]
    assert train("sum", scripts).rewards == [1, 0]


@pytest.mark.parametrize(
    ("task", "scripts"),
    [
        ("question", [["42"], ["41"]]),
        ("sum", [[shell("true"), "42"], ["42\n" + shell("true"), "41"]]),
        ("finish", [[call("finish", answer="42"), "41"], [call("finish", answer="41"), "42"]]),
    ],
)
def test_the_final_answer_is_graded(train, task, scripts):
    assert train(task, scripts).rewards == [1, 0]


def test_a_reused_environment_starts_afresh(train):
    scripts = [[shell("echo -n 4 >> result.txt; echo 2 >> result.txt"), "Done."], ["Done."]]
    assert train("sum", scripts, max_steps=2).rewards == [1, 0, 1, 0]


def test_the_model_is_shown_the_sessions_prompt_and_tools_and_no_others(train, client):
    prompt = train("sum", [["42"], ["41"]]).scripts.prompts[0]
    shown = prompt.split("<tools>\n")[1].split("\n</tools>")[0].splitlines()
    with client.session("sum") as session:
        for tool in session.tools:
            if not tool["function"]["parameters"]["required"]:
                del tool["function"]["parameters"]["required"]
        assert list(map(json.loads, shown)) == session.tools
        assert all(message["content"] in prompt for message in session.messages)


def test_a_schema_that_hints_cannot_express_is_shown_as_text():
    nested = {"type": "object", "properties": {"x": {"type": "integer"}}}
    properties = {
        "from": {"type": "string"},
        "file-path": {"type": "string", "description": "Returns: a\nb: c (choices: no)"},
        "file_path": {**nested, "description": "Nested."},
        "self": True,
    }
    parameters = {"properties": properties, "required": ["file-path"]}
    tool = {"function": {"name": "a-b", "description": "Args: x", "parameters": parameters}}

    async def echo(_, name, arguments):
        return name, arguments

    method = as_method(tool, echo).__get__(object())
    assert get_json_schema(method)["function"] == {
        "name": "a-b",
        "description": "Args : x",
        "parameters": {
            "type": "object",
            "properties": {
                "from_": {"type": "string", "description": "from_"},
                "file_path_": {"type": "string", "description": "Returns : a b: c (choices : no)"},
                "file_path": {
                    "type": "object",
                    "description": f"Nested. JSON Schema: {json.dumps(nested)}",
                },
                "self_": {"description": "self_"},
            },
            "required": ["file_path_"],
        },
    }
    called = asyncio.run(method(from_=1, file_path_=2, file_path=3, self_=4))
    assert called == ("a-b", {"from": 1, "file-path": 2, "file_path": 3, "self": 4})


def grade(client, completions, **columns):
    [reward] = unirun.trl.reward_funcs(client)
    return asyncio.run(
        reward(completions=completions, completion_ids=[[]] * len(completions), **columns)
    )


def test_reset_closes_an_ungraded_session(client, stored):
    environment = unirun.trl.environment_factory(client)()
    environment.reset(row="sum")
    first = environment._session
    environment.reset(row="sum")
    with pytest.raises(unirun.ApiError, match="deleted"):
        first.call("submit")
    assert grade(client, ["42"], row=["sum"], environments=[environment]) == [1]
    assert len(stored()) == 1


def test_a_task_with_other_tools_is_refused(client):
    environment = unirun.trl.environment_factory(client)()
    with pytest.raises(unirun.UnirunError, match="'finish' does not have the tools"):
        environment.reset(row="finish")


def test_tasks_with_different_tools_train_together(client, tiny_model, tmp_path):
    samples = only(client, "sum", "question").map(lambda it: {"environment": it["row"]})
    factories = {row: unirun.trl.environment_factory(client, row) for row in ("sum", "question")}
    settings = {"max_steps": 1, "num_generations": 2, "per_device_train_batch_size": 4, **QUICK}
    trainer = Scripted(
        [["42"], ["41"]],
        tiny_model,
        args=GRPOConfig(tmp_path, **settings),
        train_dataset=samples,
        environment_factory=factories,
        reward_funcs=unirun.trl.reward_funcs(client),
    )
    trainer.train()
    assert trainer.rewards == [1, 0, 1, 0]
    assert sorted("<tools>" in it for it in trainer.scripts.prompts) == [False, False, True, True]


def test_a_batch_of_whole_rows_is_graded_in_one_request(client, monkeypatch):
    paths, real = [], unirun.AsyncClient._send

    def record(self, method, path, *args, **keys):
        paths.append(path)
        return real(self, method, path, *args, **keys)

    monkeypatch.setattr(unirun.AsyncClient, "_send", record)
    question = {"name": "answer", "prompt": "What is 2 + 2?", "answer": "4"}
    rows = [question, {**question, "scorer": "numeric"}, {"id": "question"}]
    # Arrow gives each row the keys of the others, with None as their value.
    rows = list(Dataset.from_dict({"row": rows})["row"])
    assert grade(client, ["It is 4.", "It is 4.", "42"], row=rows) == [0, 1, 1]
    assert paths.count("/v1/grade") == 1


def test_a_dataset_with_no_row_column_is_refused(client):
    with pytest.raises(unirun.UnirunError, match="needs a `row` column"):
        grade(client, ["42"])


def test_a_reward_function_that_cannot_reach_the_sessions_refuses_to_grade(client):
    unirun.trl.environment_factory(client)()
    completion = [{"role": "tool", "name": "shell", "content": ""}]
    with pytest.raises(unirun.UnirunError, match="RolloutLoop"):
        grade(client, [completion], row=["sum"])


def test_importing_the_adapters_imports_no_trainer():
    code = "import sys, unirun.trl, unirun.verl; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "python", text=True)
    assert not {"torch", "trl", "verl", "datasets"} & set(imported.split())


def test_the_reward_function_can_be_pickled(client):
    [reward] = pickle.loads(pickle.dumps(unirun.trl.reward_funcs(client)))
    assert asyncio.run(reward(completions=["42"], completion_ids=[[]], row=["question"])) == [1]


class LoopWithoutVllm(unirun.trl.RolloutLoop):
    async def setup(self):
        self.scripts = Scripts(self.tokenizer, CALLS)

    async def generate_one_turn(self, prompt_ids):
        ids = self.scripts.reply(prompt_ids)
        return TurnRecord(prompt_ids, ids, [0.0] * len(ids))

    async def _init_kv_cap(self):
        pass

    async def _control_loop(self, stop_event):
        pass


def test_async_grpos_rollout_process_leaves_an_error_out(client, tokenizer, tmp_path):
    worker = AsyncRolloutWorker(
        AsyncGRPOConfig(tmp_path, num_generations=4, score_centering=False, **ON_CPU),
        loop_cls=LoopWithoutVllm,
        model_name="scripted",
        dataset=only(client, "fragile"),
        reward_funcs=[],
        processing_class=tokenizer,
        eos_token_ids=[tokenizer.eos_token_id],
        environment_factory=unirun.trl.environment_factory(client),
    )
    # This allows one group.
    worker.token_allowance.value = 1
    worker.start()
    try:
        samples = []
        while len(samples) < len(CALLS):
            worker.check_health(stale_after_s=120)
            with contextlib.suppress(queue.Empty):
                samples.append(worker.rollout_buffer.get(timeout=1))
    finally:
        worker.stop()
    advantages = {
        sample.completion[0]["tool_calls"][0]["function"]["arguments"]["command"]: sample.advantage
        for sample in samples
    }
    passed, *others = (advantages[f"echo {reply} > result.txt"] for [reply] in REPLIES)
    assert passed > 0
    assert others == pytest.approx([-passed / 2, -passed / 2, 0])
