"""The tests drive the binary that $UNIRUN names, on the `native` provider."""

import os
from pathlib import Path

import pytest
from support import is_idle, wait_for, write_config

import unirun


@pytest.fixture(scope="session", autouse=True)
def environment():
    root = Path(__file__).resolve().parents[2]
    with pytest.MonkeyPatch.context() as patch:
        binary = os.environ.get("UNIRUN", root / "target/debug/unirun")
        patch.setenv("UNIRUN", os.path.abspath(binary))
        patch.setenv("PYTHONPATH", str(root / "python"))
        for name in "UNIRUN_URL", "UNIRUN_TOKEN", "UNIRUN_TAG":
            patch.delenv(name, raising=False)
        yield


@pytest.fixture
def config(tmp_path):
    return write_config(tmp_path)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with unirun.serve(write_config(tmp_path_factory.mktemp("service"))) as service:
        yield service
        wait_for(lambda: is_idle(service), "every session to be closed")
