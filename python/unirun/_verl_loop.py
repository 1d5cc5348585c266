"""The part of `unirun.verl` that imports verl."""

from __future__ import annotations

from typing import Any

from verl.experimental.agent_loop.agent_loop import AgentLoopOutput
from verl.experimental.agent_loop.tool_agent_loop import AgentData, AgentState, ToolAgentLoop
from verl.tools import schemas
from verl.tools.function_tool import FunctionTool

from ._episode import Episode
from ._errors import UnirunError
from ._types import Json, Result
from .verl import _client, _scores


class AgentLoop(ToolAgentLoop):  # type: ignore[misc]
    """verl's own tool loop, with the tools and the reward of one session.

    verl makes an instance for each sample.
    """

    server_manager: Any

    def __init__(self, *args: Any, idle_timeout: float | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.server_manager = _RefuseAborted(self.server_manager)
        self._idle_timeout = idle_timeout

    async def run(self, sampling_params: Json, **sample: Any) -> AgentLoopOutput:
        row = (sample.get("reward_model") or {}).get("ground_truth")
        if row is None:
            raise UnirunError(
                "the dataset must name each task in `reward_model.ground_truth`; "
                "`unirun.verl.dataset` makes one that does"
            )
        async with await _client().session(row, idle_timeout=self._idle_timeout) as session:
            self._episode = Episode(session)
            # verl's own schema classes would drop keywords such as `items` from the prompt.
            self.tool_schemas = session.tools or None
            self.tools = {
                it["function"]["name"]: self._tool(it["function"]) for it in session.tools
            }
            output = await super().run(sampling_params, **sample)
            _drop_last_observation(output)
            scores = _scores(await self._grade(output))
        output.reward_score = scores["score"]
        output.extra_fields["reward_extra_info"] = scores
        return output

    async def _handle_processing_tools_state(self, agent_data: AgentData) -> AgentState:
        state = await super()._handle_processing_tools_state(agent_data)
        return AgentState.TERMINATED if self._episode.done else state

    def _build_assistant_message(self, content: str, agent_data: AgentData) -> Json:
        """An exception from the model's own text would spare the sample its low reward."""
        for call in agent_data.tool_calls:
            # The tokenizer refuses a lone surrogate, which JSON can hold as an escape.
            call.name = call.name.encode(errors="backslashreplace").decode()
            call.arguments = call.arguments.encode(errors="backslashreplace").decode()
        try:
            message: Json = super()._build_assistant_message(content, agent_data)
        except (RecursionError, ValueError):
            # The arguments are nested too deeply, or hold too long a number.
            agent_data.tool_calls = []
            return {"role": "assistant", "content": content}
        return message

    def _tool(self, function: Json) -> FunctionTool:
        async def call(**arguments: Any) -> str:
            return await self._episode.call(function["name"], arguments)

        return FunctionTool(function["name"], call, _schema_for_parser(function), is_async=True)

    async def _grade(self, output: AgentLoopOutput) -> Result:
        """The final reply is the text of the last turn, as far as it fits in `response_length`."""
        mask = output.response_mask
        start = max((i + 1 for i, is_sampled in enumerate(mask) if not is_sampled), default=0)
        ids = output.response_ids[start:]
        tools = [tool.tool_schema for tool in self.tools.values()]
        text, calls = await self.tool_parser.extract_tool_calls(ids, tools)
        is_cut = len(mask) >= self.response_length and ids[-1] != self.tokenizer.eos_token_id
        # Unless that call ended the episode, one of verl's limits did.
        ends_in_call = bool(calls and tools)
        if ends_in_call:
            ids = self.tokenizer.encode(text, add_special_tokens=False)
        reply = self.tokenizer.decode(ids, skip_special_tokens=True)
        return await self._episode.grade(reply, truncated=is_cut or ends_in_call)


class _RefuseAborted:
    """verl's loop would take a reply that the server cut short for the model's last."""

    def __init__(self, server_manager: Any) -> None:
        self._server_manager = server_manager

    async def generate(self, **request: Any) -> Any:
        output = await self._server_manager.generate(**request)
        if output.stop_reason in ("abort", "aborted"):
            raise UnirunError("the model's server aborted a reply, so the episode has no reward")
        return output


def _drop_last_observation(output: AgentLoopOutput) -> None:
    """verl puts the reward on the last token, and GAE ignores it there unless it was sampled."""
    length = len(output.response_mask)
    while length and not output.response_mask[length - 1]:
        length -= 1
    for tokens in (output.response_ids, output.response_mask, output.response_logprobs or []):
        del tokens[length:]


def _schema_for_parser(function: Json) -> schemas.OpenAIFunctionToolSchema:
    """verl's parsers need only names and types, and its classes refuse a property with no type."""
    properties = {}
    for name, schema in function["parameters"].get("properties", {}).items():
        kind = schema.get("type") if isinstance(schema, dict) else None
        properties[name] = {"type": kind or "object"}
    required = function["parameters"].get("required", [])
    parameters = {"type": "object", "properties": properties, "required": required}
    return schemas.OpenAIFunctionToolSchema(
        type="function", function={**function, "parameters": parameters}
    )
