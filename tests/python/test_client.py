"""The client, against the real service."""

import asyncio
import json
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import QUESTION, ROWS, is_idle, task, wait_for, write_config

import unirun


def play(client, answer):
    with client.session("sum") as session:
        session.call("shell", command=f"echo {answer} > answer")
        return session.grade().reward


async def play_async(client, answer):
    async with await client.session("sum") as session:
        await session.call("shell", command=f"echo {answer} > answer")
        return (await session.grade()).reward


def test_tasks_have_the_prompt_of_their_session(client):
    tasks = client.tasks()
    assert [it.id for it in tasks] == [row["id"] for row in ROWS]
    with client.session("sum") as session:
        assert (tasks[0].family, tasks[0].prompt) == ("file_tasks", session.messages)
        names = [tool["function"]["name"] for tool in session.tools]
        assert sorted(names) == ["shell", "str_replace_editor", "submit"]


def test_a_graded_session_is_stored_under_its_tag(client):
    with client.session("sum", session_id="a:b@c", tag="step-1") as session:
        assert session.call("shell", '{"command": "echo 41 | tee answer"}').observation.count("41")
        assert session.call("submit").done
        result = session.grade()
    assert (result.valid, result.reward, result.error) == (True, 0.5, None)
    assert (result.session_id, result.info) == ("a:b@c", {"hint": "from-the-grader"})
    [stored] = client.out.glob("step-1/episodes/*/0/result.json")
    assert json.loads(stored.read_text())["reward"] == 0.5


def test_grading_again_gives_the_same_result(client):
    session = client.session(QUESTION)
    assert session.grade("42").reward == session.grade("0").reward == 1


def test_an_error_has_no_reward(client):
    result = client.session("broken-grader").grade()
    assert (result.valid, result.reward, result.error.kind) == (False, None, "grader")


def test_an_expired_session_has_no_reward(client):
    session = client.session("sum", idle_timeout=0.1)
    wait_for(lambda: is_idle(client), "the session to expire")
    result = session.grade()
    assert (result.valid, result.reward) == (False, None)


def test_leaving_the_block_deletes_the_session(client):
    with pytest.raises(KeyError), client.session("sum") as session:
        raise KeyError
    with pytest.raises(unirun.ApiError) as raised:
        session.exec("true")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.status, copy.code) == (410, "deleted")


@pytest.mark.parametrize(
    "arguments",
    ["{", "", "[" * 1000, {"command": float("nan"), "x": 1}, {"x": "\ud800"}, [1], {"x": 10**400}],
    ids=range(7),
)
def test_an_invalid_call_is_an_observation(client, arguments):
    with client.session("sum") as session:
        observed = session.call("shell", arguments)
        assert (observed.is_error, observed.done) == (True, False)


def test_exec_passes_every_option(client):
    with client.session("sum") as session:
        script = 'echo "$PWD $A"; cat >&2; exit 3'
        ran = session.exec(script, cwd="/tmp", env={"A": "é"}, stdin="in")
        assert ran == unirun.ExecResult(3, "/tmp é\n", "in")
        assert session.exec(("echo", "$A")).stdout == "$A\n"
        assert session.exec("sleep 60", timeout=0.05).timed_out


@pytest.mark.parametrize("path", ["a/b", "/tmp/c", "d e?f#g%2F\r\nü"])
def test_files_keep_their_names_and_bytes(client, path):
    content = bytes(range(256)) * 20_000
    with client.session("sum") as session:
        session.write_file(path, content)
        assert session.read_file(path) == content
        assert session.exec(["test", "-s", path]).exit_code == 0


def test_forks_start_from_their_parent_and_are_graded_separately(client):
    with client.session("sum") as parent:
        parent.write_file("answer", "42")
        kept, changed = parent.fork(2)
        changed.write_file("answer", "41")
        assert kept.messages == parent.messages
        assert [it.grade().reward for it in (changed, kept, parent)] == [0.5, 1, 1]


def test_a_truncated_sample_has_not_finished(client):
    assert client.session(QUESTION).grade("42", truncated=True).stop_reason == "token_limit"


def test_rows_may_hold_numpy_values(client):
    prompt = np.array([{"role": "user", "content": "Hello"}])
    row = task("numpy", prompt=prompt, max_turns=np.int64(1))
    with client.session(row) as session:
        assert session.messages[-1]["content"] == "Hello"
        assert session.call("shell", command="true").done


def test_grade_splits_a_large_batch_and_keeps_its_order(config):
    answers = ["42", "41", "0"] * 3
    items = [{"row": "sum", "files": {"answer": answer}} for answer in answers]
    with unirun.serve(config, "--capacity=4") as client, client.session("sum"):
        results = client.grade([*items, {"row": "broken-grader", "answer": "\ud800"}])
        assert client.grade([]) == []
    assert [result.reward for result in results] == [1, 0.5, 0] * 3 + [None]
    assert [result.prompt_index for result in results] == list(range(10))


def test_rollouts_are_in_order(tmp_path):
    with unirun.serve(write_config(tmp_path, ROWS[:1], agent="oracle")) as client:
        half = {"id": "sum", "solution": {"command": "sleep 0.2; echo 41 > answer"}}
        half["solution"]["files"] = {"answer": "0"}
        results = client.rollouts([half, "sum"], samples=2, include=[])
    assert [(it.reward, it.sample_index) for it in results] == [(0.5, 0), (0.5, 1), (1, 0), (1, 1)]


def test_a_wrong_token_is_reported_even_for_a_large_request(client):
    with pytest.raises(unirun.ApiError, match="401"):
        unirun.Client(client.url, "wrong").session(task("large", prompt="x" * 30_000_000))


def test_settings_come_from_the_environment_but_proxies_do_not(client, monkeypatch):
    for name in "http_proxy", "HTTP_PROXY", "ALL_PROXY":
        monkeypatch.setenv(name, f"{client.url}/not-a-proxy")
    monkeypatch.setenv("UNIRUN_URL", f"{client.url}/")
    monkeypatch.setenv("UNIRUN_TOKEN", f"{client.token}\n")
    monkeypatch.setenv("UNIRUN_TAG", "from-env")
    assert play(unirun.Client(), 42) == 1
    assert (client.out / "from-env").is_dir()


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda it: play(client, it), [42, 41, 0] * 8)) == [1, 0.5, 0] * 8


def test_a_forked_process_does_not_share_connections(client):
    def ask(number):
        with client.session("sum") as session:
            assert all(session.exec(f"echo {number}").stdout == f"{number}\n" for _ in range(20))

    client.health()
    children = [multiprocessing.get_context("fork").Process(target=ask, args=[n]) for n in (1, 2)]
    for child in children:
        child.start()
    ask(0)
    for child in children:
        child.join()
        assert child.exitcode == 0


def test_an_async_client_moves_between_event_loops(client):
    async def batch(copy):
        return await asyncio.gather(*(play_async(copy, answer) for answer in [42, 41, 0] * 8))

    copy = pickle.loads(pickle.dumps(client.to_async()))
    assert asyncio.run(batch(copy)) == asyncio.run(batch(copy)) == [1, 0.5, 0] * 8


def test_the_blocking_client_works_inside_an_event_loop(client):
    async def notebook_cell():
        return play(client, 42)

    assert asyncio.run(notebook_cell()) == 1


def test_a_cancelled_call_leaves_the_client_and_its_session_usable(client):
    async def scenario(client):
        async with await client.session("sum") as session:
            await session.exec("true")
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(session.exec("sleep 0.5; echo late"), 0.05)
            assert (await session.exec("echo next")).stdout == "next\n"
        assert await play_async(client, 42) == 1

    asyncio.run(scenario(client.to_async()))


def test_a_full_service_is_waited_for(config):
    async def scenario(client):
        return await asyncio.gather(play_async(client, 42), play_async(client, 41))

    with unirun.serve(config, "--capacity=1") as client:
        assert asyncio.run(scenario(client.to_async())) == [1, 0.5]


def test_the_adapters_can_be_imported_without_their_trainers():
    modules = "unirun.areno, unirun.openenv, unirun.skyrl, unirun.uni_agent"
    # `-S` hides every installed package.
    subprocess.run([sys.executable, "-S", "-c", f"import {modules}"], check=True)
