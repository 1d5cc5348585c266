"""Tool calls as text, in the Hermes format, for trainers that leave parsing to the environment."""

from __future__ import annotations

import json
import re

from ._json import to_text
from ._types import Json

INSTRUCTIONS = """You have these tools:
<tools>
{tools}
</tools>

To call one, write its name and arguments as JSON:
<tool_call>
{{"name": "NAME", "arguments": {{"PARAMETER": "VALUE"}}}}
</tool_call>

A reply with no call is your final answer."""

START = re.compile(r"<tool_call>\s*|</think>")
END = re.compile(r"</tool_call>|</think>|\Z")
NAME = re.compile(r'"name"\s*:\s*"([^"]*)"')


def with_instructions(messages: list[Json], tools: list[Json]) -> list[Json]:
    """Describes the tools at the end of the system message."""
    if not tools:
        return list(messages)
    text = INSTRUCTIONS.format(tools="\n".join(json.dumps(tool) for tool in tools))
    if messages and messages[0]["role"] == "system" and isinstance(messages[0]["content"], str):
        text, messages = f"{messages[0]['content']}\n\n{text}", messages[1:]
    return [{"role": "system", "content": text}, *messages]


def parse_calls(reply: str) -> list[tuple[str, str]]:
    """Returns the name and the arguments' text of each call that follows the model's thinking.

    A malformed call is returned too, so that the service counts it and explains the mistake.
    """
    calls: list[tuple[str, str]] = []
    position = 0
    while tag := START.search(reply, position):
        position = tag.end()
        if tag[0] == "</think>":
            calls.clear()
            continue
        try:
            # Decoding finds the call's end even if an argument contains a closing tag.
            call, end = json.JSONDecoder().raw_decode(reply, position)
            arguments = call.get("arguments", {})
            text = arguments if isinstance(arguments, str) else to_text(arguments)
            calls.append((str(call.get("name", "")), text))
        except (ValueError, AttributeError, RecursionError):
            end = next(END.finditer(reply, position)).start()
            name = NAME.search(reply, position, end)
            calls.append((name[1] if name else "", reply[position:end]))
        position = end
    return calls


def format_observations(observations: list[str]) -> str:
    return "\n".join(f"<tool_response>\n{text}\n</tool_response>" for text in observations)
