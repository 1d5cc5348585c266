"""`unirun.serve`, and the life of its process."""

import os
import pickle
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from support import wait_for

import unirun


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_each_service_has_its_own_port_and_token(config):
    with unirun.serve(config) as first, unirun.serve(config) as second:
        assert first.url != second.url
        with pytest.raises(unirun.ApiError, match="401"):
            unirun.Client(first.url, second.token).tasks()
    assert not is_running(first.pid)
    first.close()


def test_closing_a_copy_does_not_stop_the_service(config):
    with unirun.serve(config, tag="step-1") as client:
        with pickle.loads(pickle.dumps(client)) as copy:
            assert (copy.tag, copy.tasks()) == ("step-1", client.tasks())
        assert client.health()["status"] == "ok"


def test_an_invalid_config_is_explained(config):
    config.write_text("sandbox: {provder: native}")
    with pytest.raises(unirun.UnirunError, match=r"(?s)did not start.*unirun\.yaml.*provder"):
        unirun.serve(config)


def test_an_invalid_flag_is_explained(config):
    with pytest.raises(unirun.UnirunError, match=r"(?s)did not start.*--capacty"):
        unirun.serve(config, "--capacty=1")


def test_a_missing_binary_is_explained(config, monkeypatch):
    monkeypatch.setenv("UNIRUN", str(config))
    with pytest.raises(unirun.UnirunError, match="UNIRUN is set to .* not an executable"):
        unirun.serve(config)


def test_the_module_runs_the_binary():
    version = subprocess.check_output([sys.executable, "-m", "unirun", "--version"])
    assert version == subprocess.check_output([os.environ["UNIRUN"], "--version"])


TRAINER = """
import os, sys, time, unirun
client = unirun.serve(sys.argv[1])
client.session("sum").exec(f"sh -c 'sleep 600; : {sys.argv[2]}' >/dev/null 2>&1 &")
if not (worker := os.fork()):
    time.sleep(600)
print(client.pid, worker, flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("killed", [False, True])
def test_the_service_ends_with_python_even_if_a_forked_worker_lives_on(config, killed):
    marker = uuid.uuid4().hex

    def has_sandbox():
        return subprocess.run(["pgrep", "-f", f"600; : {marker}"], check=False).returncode == 0

    command = [sys.executable, "-c", TRAINER, config, marker]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as trainer:
        service, worker = map(int, trainer.stdout.readline().split())
        try:
            assert has_sandbox()
            if killed:
                trainer.kill()
            trainer.stdin.close()
            wait_for(lambda: not is_running(service), "the service to exit")
            wait_for(lambda: not has_sandbox(), "the sandbox to end")
        finally:
            os.kill(worker, signal.SIGKILL)
