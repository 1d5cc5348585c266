"""The adapter, made and stepped through skyrl-gym as SkyRL's generator does."""

import json

import pytest
import skyrl_gym
from skyrl_gym.metrics import aggregate_for_environment
from support import QUESTION

import unirun
import unirun.skyrl


@pytest.fixture(scope="module", autouse=True)
def registered(client):
    unirun.skyrl.register(client)


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def start(row, max_turns=10):
    env = skyrl_gym.make("unirun", env_config={}, extras={"row": row, "max_turns": max_turns})
    return env, env.init([{"role": "user", "content": "From the dataset."}])[0]


@pytest.mark.parametrize(("answer", "reward"), [(42, 1), (41, 0.5), (0, 0)])
@pytest.mark.parametrize("ending", ["Done.", call("submit") + call("shell", command="rm answer")])
def test_the_last_step_has_the_reward(answer, reward, ending):
    env, prompt = start("sum")
    first = env.step(call("shell", command=f"echo {answer} > answer") + call("shell", command="ls"))
    assert (first["reward"], first["done"]) == (0, False)
    [observation] = first["observations"]
    assert observation["content"].count("<tool_response>") == 2
    assert env.step(ending) == {"observations": [], "reward": reward, "done": True, "metadata": {}}
    assert [message["role"] for message in prompt] == ["system", "user"]
    assert '"name": "shell"' in prompt[0]["content"] and "6 * 7" in prompt[1]["content"]
    metrics = aggregate_for_environment("unirun", [env.get_metrics()])
    assert metrics == {"accuracy": reward, "turns": 2, "graded": 1}
    assert env.step(ending)["reward"] == 0
    env.close()


@pytest.mark.parametrize(("ours", "theirs"), [(2, 10), (10, 2)])
@pytest.mark.parametrize(("must_finish", "reward"), [(True, 0), (False, 1)])
def test_either_turn_limit_follows_the_tasks_rule(ours, theirs, must_finish, reward):
    env, _ = start({"id": "sum", "max_turns": ours, "require_agent_success": must_finish}, theirs)
    assert not env.step(call("shell", command="true"))["done"]
    last = env.step(call("shell", command="echo 42 > answer"))
    assert (last["done"], last["reward"]) == (True, reward)


@pytest.mark.parametrize("reply", [call("grade"), call("fork"), '<tool_call>{"name": "shell", '])
def test_a_bad_call_is_explained_to_the_model(reply):
    env, _ = start("sum")
    assert "Invalid action" in env.step(reply)["observations"][0]["content"]
    assert env.step("I give up.")["reward"] == 0


@pytest.mark.parametrize("kind", ["grader", "sandbox"])
def test_an_error_raises(kind):
    env, _ = start(f"broken-{kind}")
    with pytest.raises(unirun.UnirunError, match=kind):
        env.step(call("shell", command="echo 42 > answer") + call("submit"))


def test_a_task_with_no_tools_grades_the_reply():
    env, prompt = start(json.dumps(QUESTION))
    assert prompt == [{"role": "user", "content": QUESTION["prompt"]}]
    assert env.step("42")["reward"] == 1


def test_an_unfinished_episode_is_deleted(client):
    env, _ = start("sum")
    env.close()
    env.close()
    assert client.health()["sessions"] == 0


def test_a_dataset_with_no_rows_is_explained():
    with pytest.raises(unirun.UnirunError, match="`row` column"):
        skyrl_gym.make("unirun", env_config={}, extras={"max_turns": 1})
