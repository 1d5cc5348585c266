"""The adapter, through OpenEnv's own harness, server and client."""

import json
import socket
import threading

import pytest
import uvicorn
from openenv.core.generic_client import GenericEnvClient
from openenv.core.harness import (
    HarnessRunLimits,
    MCPHarnessAdapter,
    ModelStepResult,
    SessionMCPBridge,
    build_harness_rollout_func,
)
from openenv.core.llm_client import LLMResponse, ToolCall
from support import QUESTION, is_idle, wait_for

import unirun
import unirun.openenv

TOOLS = ["shell", "str_replace_editor", "submit"]


def model(*replies):
    """Each reply is final text, or a tool's name and arguments."""
    replies = iter(replies)

    def step(messages, tools, sampling):
        reply = next(replies)
        if isinstance(reply, str):
            return ModelStepResult(LLMResponse(reply))
        return ModelStepResult(LLMResponse("", [ToolCall("id", *reply)]))

    return step


def write(answer):
    return "shell", {"command": f"echo {answer} > answer"}


def roll_out(client, task, *replies):
    session = unirun.openenv.SessionFactory(client).create(task, episode_id="the same")
    rollout = MCPHarnessAdapter().run_white_box(model(*replies), session)
    verdict = session.verify(rollout.messages)
    session.close()
    return rollout, verdict


@pytest.mark.parametrize(("answer", "reward"), [(42, 1), (0, 0)])
def test_only_verify_has_the_result(client, answer, reward):
    rollout, verdict = roll_out(client, "sum", ("grade", {}), write(answer), ("submit", {}))
    assert (verdict.env_reward, verdict.metrics) == (reward, {"accuracy": reward})
    assert verdict.artifacts["result"]["info"] == {"hint": "from-the-grader"}
    assert "Invalid action" in rollout.tool_trace[0].result.data
    assert rollout.done and "from-the-grader" not in repr(rollout)


@pytest.mark.parametrize("kind", ["grader", "sandbox"])
def test_an_error_is_unscored(client, kind):
    _, verdict = roll_out(client, f"broken-{kind}", write(42), "Done.")
    assert verdict.env_reward is None
    assert kind in verdict.artifacts["error"]


def test_the_last_reply_is_the_answer(client):
    assert roll_out(client, QUESTION, "42")[1].env_reward == 1


def test_a_lost_service_is_unscored(config):
    with unirun.serve(config) as client:
        session = unirun.openenv.SessionFactory(client).create("sum")
    assert session.call_tool(*write(42)).done
    assert session.verify([]).env_reward is None
    session.close()


def test_the_bridge_offers_only_the_tasks_tools(client):
    session = unirun.openenv.SessionFactory(client).create("sum")
    listed = SessionMCPBridge(session).handle_request({"jsonrpc": "2.0", "method": "tools/list"})
    session.close()
    assert sorted(tool["name"] for tool in listed["result"]["tools"]) == TOOLS


def test_a_rollout_function_finds_tasks_by_their_prompts(client):
    rollout_func = build_harness_rollout_func(
        session_factory=unirun.openenv.SessionFactory(client),
        harness_adapter=MCPHarnessAdapter(),
        model_step_builder=lambda trainer, session: model(write(41), "Done."),
    )
    works, broken = (task.prompt for task in client.tasks()[:2])
    assert rollout_func([works, works], None)["env_reward"] == [0.5, 0.5]
    with pytest.raises(ValueError, match="did not produce an environment reward"):
        rollout_func([broken], None)
    with pytest.raises(unirun.UnirunError, match="0 of the service's tasks have this prompt"):
        rollout_func([[{"role": "user", "content": "Another."}]], None)


@pytest.mark.parametrize(
    ("limits", "reward"),
    [({"max_turns": 1}, 0), ({"max_total_tool_calls": 1}, 0), ({"max_turns": 2}, 1)],
)
def test_a_model_that_the_harness_stopped_has_not_finished(client, limits, reward):
    rollout_func = build_harness_rollout_func(
        session_factory=unirun.openenv.SessionFactory(client),
        harness_adapter=MCPHarnessAdapter(),
        model_step_builder=lambda trainer, session: model(write(42), ("submit", {})),
        limits=HarnessRunLimits(**limits),
    )
    assert rollout_func(["sum"], None)["env_reward"] == [reward]


@pytest.fixture(scope="module")
def url(client):
    server = uvicorn.Server(uvicorn.Config(unirun.openenv.create_app(client), log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture
def env(url):
    with GenericEnvClient(base_url=url).sync() as env:
        yield env


def action(name, arguments=None):
    return {"tool_name": name, "arguments": arguments}


@pytest.mark.parametrize(
    ("row", "answer", "reward"), [("sum", 42, 1), ("sum", 0, 0), ("broken-grader", 42, None)]
)
@pytest.mark.parametrize("ending", [action("submit"), {"reply": "Done."}])
def test_the_step_that_is_done_has_the_reward(env, row, answer, reward, ending):
    first = env.reset(row=row, episode_id="one").observation
    assert row in first["messages"][-1]["content"]
    assert sorted(tool["name"] for tool in first["tools"]) == TOOLS
    assert "Invalid action" in env.step(action("shell", "{")).observation["text"]
    assert not env.step(action(*write(answer))).done
    for last in env.step(ending), env.step(action(*write(41))):
        assert (last.done, last.reward) == (True, reward)
        assert "grader" not in json.dumps(last.observation)
    assert env.state() == {"episode_id": "one", "step_count": 3}


def test_a_truncated_sample_has_not_finished(env):
    env.reset(row="sum")
    env.step(action(*write(42)))
    assert env.step({"truncated": True}).reward == 0


def test_connections_have_separate_episodes_that_end_with_them(client, url, env):
    env.reset(seed=3)
    with GenericEnvClient(base_url=url).sync() as other:
        other.reset(row="sum")
        other.reset(row="sum")
        other.step(action(*write(42)))
        assert env.step({}).reward == 0
    wait_for(lambda: is_idle(client), "the other episode to be deleted")


def test_the_servers_clients_cannot_change_a_task(env):
    with pytest.raises(RuntimeError, match="must be the id of a task"):
        env.reset(row={"id": "sum", "grader": {"command": ["true"]}})
