"""A model that replies from scripts, in Qwen2.5's format."""

import json

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
END = "<|im_end|>"


def call(name, /, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def shell(command):
    return call("shell", command=command)


def write(text):
    return shell(f"echo {text} > result.txt")


class Scripts:
    """Each script lists the replies of one sample. Samples take the scripts in order.

    A sample is recognised by its earlier replies, so scripts must start differently.
    """

    def __init__(self, tokenizer, scripts):
        self.tokenizer, self.scripts, self.started = tokenizer, scripts, 0
        self.prompts = []

    def reply(self, prompt_ids):
        prompt = self.tokenizer.decode(prompt_ids)
        self.prompts.append(prompt)
        earlier = [turn.split(END)[0] for turn in prompt.split("<|im_start|>assistant\n")[1:-1]]
        if earlier:
            script = next(it for it in self.scripts if it[: len(earlier)] == earlier)
        else:
            script = self.scripts[self.started % len(self.scripts)]
            self.started += 1
        return self.tokenizer.encode(script[len(earlier)] + END)


# A group of four on the task `fragile`: one passes, two fail and one ends in an error.
REPLIES = [["42"], ["41"], ["40"], ["crash"]]
CALLS = [[write(reply), call("submit"), "Done."] for [reply] in REPLIES]
REWARDS = [1, 0, 0, None]
# Counting the error as a zero would give 1.5, -0.5, -0.5 and -0.5.
ADVANTAGES = [2 / 3**0.5, -1 / 3**0.5, -1 / 3**0.5]
