"""An agent that asks its model once, over the API and in the mode that its arguments name."""

import json
import os
import sys
from pathlib import Path
from urllib.request import Request, urlopen

api, mode = sys.argv[1:]
path, history, text_of_whole, text_of_event = {
    "chat": (
        "chat/completions",
        "messages",
        lambda whole: whole["choices"][0]["message"]["content"],
        lambda event: "".join(it["delta"].get("content") or "" for it in event["choices"]),
    ),
    "responses": (
        "responses",
        "input",
        lambda whole: whole["output"][0]["content"][0]["text"],
        lambda event: event.get("delta", ""),
    ),
    "messages": (
        "messages",
        "messages",
        lambda whole: whole["content"][0]["text"],
        lambda event: event.get("delta", {}).get("text", ""),
    ),
}[api]
body = {
    "model": "any",
    history: [{"role": "user", "content": sys.stdin.read()}],
    "stream": mode == "streamed",
}
headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
request = Request(f"{os.environ['OPENAI_BASE_URL']}/{path}", json.dumps(body).encode(), headers)
with urlopen(request) as response:
    if mode == "streamed":
        events = (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))
        text = "".join(map(text_of_event, events))
    else:
        text = text_of_whole(json.load(response))
Path("answer").write_text(text)
