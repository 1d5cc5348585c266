"""These tests need TRL and verl, which `.ci/setup/70-trainers` installs. UNIRUN is the binary."""

import json
import os
from pathlib import Path

import pytest

import unirun

os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
    TRL_EXPERIMENTAL_SILENCE="1",
    # On a busy machine, torch's threads spend their time waiting for each other.
    OMP_NUM_THREADS="1",
)
pytest.register_assert_rewrite("scripted")

# Grades result.txt, or else the final reply.
SUM = """#!/bin/sh
case $(cat result.txt 2>/dev/null || cat "$UNIRUN_ANSWER") in
    42) echo '{"reward": 1}' ;;
    4[0-9]) echo '{"reward": 0}' ;;
    *) OTHERWISE ;;
esac
"""
BREVITY = """#!/bin/sh
echo "{\\"reward\\": $((200 - $(wc -c < "$UNIRUN_ANSWER")))e-2}"
"""


def file_task(id, grader, prompt="Write 6 * 7 to result.txt.", **keys):
    grader = {"entrypoint": "grade.sh", "files": {"grade.sh": grader}}
    return {"id": id, "name": "file_tasks", "prompt": prompt, "grader": grader, **keys}


def question(id, **keys):
    return {"id": id, "name": "answer", "prompt": "What is 6 * 7?", "answer": "42", **keys}


SOUND = SUM.replace("OTHERWISE", """echo '{"reward": 0}'""")
TASKS = [
    file_task("sum", SOUND),
    # This grader also crashes on the untouched workspace, so a crash is an error.
    file_task("fragile", SUM.replace("OTHERWISE", "exit 1")),
    file_task("no-sandbox", SOUND, setup="exit 1"),
    file_task("two-turns", SOUND, max_turns=2, require_agent_success=False),
    file_task("lenient", SOUND, require_agent_success=False),
    file_task("animal", BREVITY, prompt="Name one animal."),
    file_task("city", BREVITY, prompt="Name one city."),
    question("question", scorer="numeric", require_agent_success=False),
    question("finish", agent={"tools": ["finish"]}),
]


@pytest.fixture(scope="session")
def config(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    (directory / "tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in TASKS))
    families = [{"name": "file_tasks", "sandbox": {"provider": "native"}}, {"name": "answer"}]
    config = {"tasks": families, "run": {"dataset": "tasks.jsonl"}}
    (directory / "unirun.yaml").write_text(json.dumps(config))
    return directory / "unirun.yaml"


@pytest.fixture
def client(config, tmp_path):
    """Also checks that the test leaves no session open."""
    # A batch has more sessions than this concurrency, and they all wait for each other.
    flags = ["--out", tmp_path / "out", "--concurrency=2", "--retries=0"]
    with unirun.serve(config, *flags) as client:
        yield client
        assert client.health()["sessions"] == 0


@pytest.fixture
def stored(client):
    """Returns the results that the service has stored."""
    return lambda: [json.loads(path.read_text()) for path in client.out.rglob("result.json")]


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A directory with random weights, SmolLM2's tokenizer and Qwen2.5's template for tools."""
    import trl
    from scripted import SMOL
    from transformers import AutoTokenizer, Qwen2Config, Qwen2ForCausalLM

    directory = tmp_path_factory.mktemp("model")
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    template = Path(trl.__file__).parent / "chat_templates/qwen2_5.jinja"
    tokenizer.chat_template = template.read_text()
    tokenizer.save_pretrained(directory)
    config = Qwen2Config(
        vocab_size=len(tokenizer),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        num_key_value_heads=1,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    Qwen2ForCausalLM(config).save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="session")
def tokenizer(tiny_model):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(tiny_model)
