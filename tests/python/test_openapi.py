"""Schemathesis tests the real service against its own description."""

import subprocess
import sys
from pathlib import Path


def test_the_service_behaves_as_described(tmp_path):
    # Generated rows and endpoints can name any host, so the only network is a private loopback.
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    script = Path(__file__).with_name("run_schemathesis.py")
    subprocess.run([*isolated, sys.executable, script], cwd=tmp_path, check=True)
