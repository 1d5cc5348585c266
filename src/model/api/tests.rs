use super::*;
use crate::model::message::ToolCall;
use proptest::collection::vec;
use proptest::prelude::*;

const APIS: [Api; 3] = [Api::Chat, Api::Responses, Api::Messages];

fn stream(events: &[Value]) -> Vec<u8> {
    events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>().into()
}

/// One reply's events, with its text and its call's arguments in these fragments.
fn events(api: Api, text: &[String], arguments: &[String]) -> Vec<Value> {
    let delta = |delta| json!({"choices": [{"delta": delta}]});
    let call = |call: Value| delta(json!({"tool_calls": [call]}));
    let block = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let more =
        |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let mut all = Vec::new();
    match api {
        Api::Chat => {
            all.extend(text.iter().map(|it| delta(json!({"content": it}))));
            all.push(call(json!({"index": 0, "id": "c", "function": {"name": "f"}})));
            all.extend(
                arguments.iter().map(|it| call(json!({"index": 0, "function": {"arguments": it}}))),
            );
            all.push(json!({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}));
            all.push(json!({"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}));
        }
        Api::Responses => {
            let done = |item| json!({"type": "response.output_item.done", "item": item});
            all.push(done(json!({"type": "message", "role": "assistant", "content": [{"text": text.concat()}]})));
            all.push(done(json!({"type": "function_call", "call_id": "c", "name": "f", "arguments": arguments.concat()})));
            let usage = json!({"input_tokens": 7, "output_tokens": 2});
            all.push(json!({"type": "response.completed", "response": {"usage": usage}}));
        }
        Api::Messages => {
            let usage = json!({"input_tokens": 1, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 2, "output_tokens": 1});
            all.push(json!({"type": "message_start", "message": {"usage": usage}}));
            all.push(block(0, json!({"type": "text", "text": ""})));
            all.extend(text.iter().map(|it| more(0, json!({"type": "text_delta", "text": it}))));
            all.push(block(1, json!({"type": "tool_use", "id": "c", "name": "f", "input": {}})));
            all.extend(arguments.iter().map(|it| more(1, json!({"partial_json": it}))));
            all.push(json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 2}}));
            all.push(json!({"type": "message_stop"}));
        }
    }
    all
}

fn any_json() -> impl Strategy<Value = Value> {
    let words = "choices|delta|message|tool_calls|function|index|type|content|content_block|usage|\
        logprobs|sglext|response|output|item|finish_reason|stop_reason|partial_json|message_start|message_stop|\
        message_delta|content_block_start|content_block_delta|response.completed|tool_use";
    let leaf = prop_oneof![Just(Value::Null), Just(json!(0)), words.prop_map(Value::from)];
    leaf.prop_recursive(6, 60, 4, move |inner| {
        prop_oneof![
            1 => vec(inner.clone(), 0..2).prop_map(Value::from),
            2 => vec((words, inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

fn read(api: Api, response: Value) -> Result<Finish, String> {
    api.dialect().finish(&api.read(response.to_string().as_bytes())?)
}

fn chat(choice: Value) -> Result<Finish, String> {
    read(Api::Chat, json!({"choices": [choice]}))
}

#[test]
fn a_reply_that_the_server_ended_is_not_read() {
    let text = json!({"content": "I wi"});
    let reasons = ["cancelled", "content_filter: RECITATION", "SAFETY", "never_seen", "tool_calls"];
    for reason in reasons.map(Value::from).into_iter().chain([Value::Null]) {
        assert!(chat(json!({"message": text, "finish_reason": reason})).is_err(), "{reason}");
    }
    assert!(chat(json!({"message": {}})).is_err());
    let native =
        json!({"message": text, "finish_reason": "stop", "native_finish_reason": "SAFETY"});
    assert_eq!(chat(native), Err("finish reason `SAFETY`".into()));
    let filtered =
        json!({"output": [], "status": "incomplete", "incomplete_details": {"reason": "abort"}});
    assert_eq!(read(Api::Responses, filtered), Err("finish reason `abort`".into()));
}

#[test]
fn an_empty_reply_is_the_models_own_only_if_it_sampled_a_token() {
    for (tokens, expected) in [(1, Ok(Finish::Complete)), (0, Err("no token was generated".into()))]
    {
        let usage = json!({"output_tokens": tokens});
        let message = json!({"content": [{"type": "text", "text": ""}], "stop_reason": "end_turn", "usage": usage});
        assert_eq!(read(Api::Messages, message), expected);
        let response = json!({"output": [], "status": "completed", "usage": usage});
        assert_eq!(read(Api::Responses, response), expected);
    }
}

#[test]
fn finish_reasons_of_other_servers_are_understood() {
    let text = json!({"content": "Done."});
    assert_eq!(chat(json!({"message": text})), Ok(Finish::Complete));
    for (reason, native, finish) in [
        ("eos_token", "", Finish::Complete),
        ("STOP", "never_seen", Finish::Complete),
        ("model_length", "", Finish::Truncated),
        ("error", "MALFORMED_FUNCTION_CALL", Finish::Malformed),
    ] {
        let choice =
            json!({"message": text, "finish_reason": reason, "native_finish_reason": native});
        assert_eq!(chat(choice), Ok(finish));
    }
}

/// The message that these deltas of a Chat stream join to.
fn joined(deltas: &[Value]) -> Value {
    let mut events: Vec<_> = deltas.iter().map(|it| json!({"choices": [{"delta": it}]})).collect();
    events.push(json!({"choices": [{"finish_reason": "stop"}]}));
    Api::Chat.dialect().output(&Api::Chat.read(&stream(&events)).unwrap()).remove(0)
}

#[test]
fn streamed_calls_with_one_index_are_told_apart_by_id_and_name() {
    let part = |id, name: Option<&str>, arguments| json!({"tool_calls": [{"index": 0, "id": id, "function": {"name": name, "arguments": arguments}}]});
    let parts = [part("a", Some("f"), "{"), part("a2", None, "}"), part("b", Some("f"), "[]")];
    let calls = Api::Chat.read_item(&joined(&parts)).remove(0).calls;
    assert_eq!(calls.iter().map(|call| &*call.written).collect::<Vec<_>>(), ["{}", "[]"]);
}

#[test]
fn streamed_thinking_blocks_go_back_whole() {
    let block =
        |text, signature| json!([{"type": "thinking", "thinking": text, "signature": signature}]);
    for last in ["", "ab"] {
        let parts = [block("a", ""), block("b", ""), block(last, "sealed")];
        let message = joined(&parts.map(|it| json!({"thinking_blocks": it})));
        assert_eq!(message["thinking_blocks"], block("ab", "sealed"));
    }
}

#[test]
fn reasoning_that_only_the_total_counts_is_output() {
    for completion in [100, 1000] {
        let details = json!({"reasoning_tokens": 900});
        let usage = json!({"prompt_tokens": 1000, "completion_tokens": completion, "total_tokens": 2000, "completion_tokens_details": details});
        let usage = Api::Chat.usage(&json!({"usage": usage}));
        assert_eq!((usage.output_tokens, usage.reasoning_tokens), (Some(1000), Some(900)));
    }
}

#[test]
fn cache_counts_are_read_under_other_names() {
    for (usage, expected) in [
        (
            json!({"prompt_tokens": 1000, "prompt_cache_hit_tokens": 800}),
            [Some(1000), Some(800), None],
        ),
        (
            json!({"prompt_tokens": 1000, "cache_creation_input_tokens": 800}),
            [Some(1000), None, Some(800)],
        ),
        (
            json!({"prompt_tokens": 200, "cache_read_input_tokens": 800}),
            [Some(1000), Some(800), None],
        ),
    ] {
        let usage = Api::Chat.usage(&json!({"usage": usage}));
        assert_eq!([usage.input_tokens, usage.cached_tokens, usage.cache_write_tokens], expected);
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_whole_stream_is_its_reply_and_no_part_of_it_is(
        text in vec("[aé\n]{0,3}", 0..4), value in "[aé\"]{0,5}", step in 1..6usize, cut: prop::sample::Index,
    ) {
        let written = json!({"key": value}).to_string();
        let characters: Vec<_> = written.chars().collect();
        let fragments: Vec<String> = characters.chunks(step).map(String::from_iter).collect();
        let call = ToolCall { id: "c".into(), name: "f".into(), written };
        for api in APIS {
            let mut events = events(api, &text, &fragments);
            let response = api.read(&stream(&events)).unwrap();
            let (reply, usage) = (api.reply(&response), api.usage(&response));
            prop_assert_eq!((&reply.text, &reply.calls[..]), (&text.concat(), std::slice::from_ref(&call)));
            prop_assert_eq!((usage.input_tokens, usage.output_tokens), (Some(7), Some(2)));
            if api == Api::Chat {
                prop_assert_eq!(api.reply(&api.read(as_events(&response, true).as_bytes()).unwrap()), reply);
            }
            prop_assert!(api.read(&stream(&events[..cut.index(events.len())])).is_err());
            events.insert(cut.index(events.len()), json!({"type": "error", "error": {"message": "busy"}}));
            prop_assert!(api.read(&stream(&events)).unwrap_err().contains("in an error"));
        }
    }

    #[test]
    fn what_is_read_of_any_json_can_be_echoed(values in vec(any_json(), 1..4)) {
        for api in APIS {
            let ending = events(api, &[], &[]).pop().unwrap();
            let bodies = [values[0].to_string().into(), stream(&[&values[..], &[ending]].concat())];
            for response in bodies.iter().filter_map(|body: &Vec<u8>| api.read(body).ok()) {
                let calls: Vec<_> = api.reply(&response).calls.iter().map(ToolCall::sanitized).collect();
                let echo = api.dialect().history_items(api.dialect().output(&response), &calls);
                let echoed = Message::reply(echo.iter().flat_map(|item| api.read_item(item)));
                prop_assert!(echoed.calls.iter().all(|call| call.arguments().is_ok()));
                prop_assert_eq!(echoed.calls.len(), calls.len());
            }
        }
    }
}
