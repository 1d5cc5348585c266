"""Parsing tool calls out of a model's text."""

import json
import random

import pytest

from unirun._text_calls import parse_calls, with_instructions

PIECES = ["<tool_call>", "</tool_call>", "<think>", "</think>", '"name"', *'{}[]:,"\\\n a1\ud800']


def written(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def noise(chance):
    return "".join(chance.choices(PIECES, k=chance.randrange(20)))


def test_written_calls_are_read_back_whatever_their_arguments_hold():
    chance = random.Random(1)
    for _ in range(500):
        calls = [("shell", {"command": noise(chance)}) for _ in range(chance.randrange(4))]
        reply = " then ".join(written(*call) for call in calls)
        assert [(name, json.loads(text)) for name, text in parse_calls(reply)] == calls


def test_any_text_gives_at_most_one_call_for_each_tag():
    chance = random.Random(2)
    for reply in [*(noise(chance) for _ in range(5000)), "<tool_call>" + "[" * 100_000]:
        assert len(parse_calls(reply)) <= reply.count("<tool_call>")


@pytest.mark.parametrize(
    ("reply", "calls"),
    [
        ("Done.", []),
        (f"<think>{written('a', {})}</think>{written('b', {})}", [("b", "{}")]),
        ("I could use <tool_call> here.</think>42", []),
        ('<tool_call>{"name": "submit"}', [("submit", "{}")]),
        (written("a", '{"b": 1}'), [("a", '{"b": 1}')]),
        ('<tool_call>{"name": "a", </tool_call>', [("a", '{"name": "a", ')]),
        ("<tool_call>[]</tool_call>", [("", "[]")]),
    ],
)
def test_unusual_replies(reply, calls):
    assert parse_calls(reply) == calls


def test_instructions_extend_the_tasks_system_message():
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go."}]
    system, user = with_instructions(messages, [{"name": "a"}])
    assert system["content"].startswith(
        'Be brief.\n\nYou have these tools:\n<tools>\n{"name": "a"}'
    )
    assert (user, messages[0]["content"]) == (messages[1], "Be brief.")
