# Makes a Python project whose `add` subtracts. The branch `future` has the fix and its test.
export GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@localhost,DATE=2020-01-01T00:00:00Z}
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
set -e
git init -q -b main
mkdir tests
printf 'def add(a, b):\n    return a - b\n' >lib.py
printf 'from lib import add\ndef test_zero():\n    assert add(1, 0) == 1\n' >tests/test_old.py
printf '[pytest]\npythonpath = .\n' >pytest.ini
git add -A && git commit -qm base

git checkout -qb future
printf 'def add(a, b):\n    "THE FIX"\n    return a + b\n' >lib.py
printf 'from lib import add\ndef test_sum():\n    assert add(2, 3) == 5, "THE TEST"\n' >tests/test_new.py
git add -A && git commit -qm 'THE FIX' && git tag v2
git checkout -q main
