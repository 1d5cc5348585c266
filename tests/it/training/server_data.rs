//! Routed experts and weight versions in token sequences.

use super::{json_lines, obey_with_ids};
use crate::support::Service;
use crate::support::*;
use base64::prelude::{BASE64_STANDARD, Engine};

/// What `numpy.save` writes for this type and shape, in base64.
fn npy(dtype: &str, shape: &str, data: &[u8]) -> String {
    let header = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({shape}), }}");
    let header = format!("{header:117}\n");
    BASE64_STANDARD.encode([b"\x93NUMPY\x01\x00v\x00", header.as_bytes(), data].concat())
}

fn as_int32(numbers: &[i32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

fn vllm_experts(experts: &[u8]) -> Value {
    let shape = format!("{}, 2, 1", experts.len() / 2);
    json!({"choice": {"routed_experts": npy("|u1", &shape, experts)}})
}

fn sglang_experts(experts: &[i32]) -> Value {
    json!({"sglext": {"routed_experts": BASE64_STANDARD.encode(as_int32(experts))}})
}

fn span(version: &str, start: usize, end: usize) -> Value {
    json!({"version": version, "start": start, "end": end})
}

/// The two turns of `obey_with_ids`, of 4 and 6 tokens, with these further fields. Those under
/// `choice` go into the first choice.
fn model_with(fields: [Value; 2]) -> Model {
    Model::new(move |request| {
        let fields = &fields[request.turn()];
        let mut body: Value = serde_json::from_str(&obey_with_ids(request).body).unwrap();
        if let Some(choice) = fields.get("choice") {
            body["choices"][0] = with(body["choices"][0].take(), choice.clone());
        }
        Reply::status(200, with(body, fields.clone()))
    })
}

fn exported_with(extra_body: Value, fields: [Value; 2]) -> Value {
    let config = json!({"agent": {"model": {"token_ids": true, "extra_body": extra_body}}});
    let project = Project::new(Provider::Local, config, &[task("a", json!(["true"]))]);
    project.run_with(&model_with(fields), &[]).exits(0);
    json_lines(&project.unirun(&["export", "out"]).exits(0).stdout).remove(0)
}

fn exported(fields: [Value; 2]) -> Value {
    exported_with(json!({}), fields)
}

#[test]
fn each_token_keeps_the_routing_of_the_first_call_that_read_it() {
    let line = exported([
        vllm_experts(&[1, 2, 3, 4, 5, 6]),
        vllm_experts(&[0, 0, 0, 0, 0, 0, 7, 8, 9, 10]),
    ]);
    assert_eq!(line["routed_experts"], npy("|u1", "5, 2, 1", &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10]));
    assert_eq!(line.get("routed_experts_error"), None);
}

#[test]
fn a_rollout_has_sglangs_experts_and_versions() {
    let version = |name| json!({"metadata": {"weight_version": name}});
    let model = model_with([
        with(sglang_experts(&[1, 2, 300]), version("7")),
        with(sglang_experts(&[1, 2, 300, 4, 5]), version("8")),
    ]);
    let project = Project::local(&[task("a", json!(["true"]))]);
    let request = json!({"rows": ["a"], "endpoint": {"base_url": model.url, "model": "m"}});
    let results = Service::start(&project, &[]).post(request).results();
    let sequence = &results[0]["sequences"][0];
    assert_eq!(sequence["routed_experts"], npy("<i4", "5, 1", &as_int32(&[1, 2, 300, 4, 5])));
    assert_eq!(sequence["weight_versions"], json!([span("7", 0, 2), span("8", 3, 4)]));
}

#[test]
fn experts_that_do_not_match_the_tokens_are_left_out_with_the_reason() {
    let first = || vllm_experts(&[0; 6]);
    for (fields, reason) in [
        (
            [first(), vllm_experts(&[0; 12])],
            "reply 2: the routed experts are not those of 5 tokens",
        ),
        ([sglang_experts(&[0; 4]), json!({})], "reply 1: the routed experts are not those of 3"),
        ([sglang_experts(&[0; 3]), sglang_experts(&[0; 10])], "differ in type or shape"),
        ([first(), json!({})], "reply 2: the response has none"),
        ([json!({}), vllm_experts(&[0; 10])], "reply 2: the earlier replies had none"),
        ([first(), json!({"choice": {"routed_experts": [[1]]}})], "not base64"),
    ] {
        let line = exported(fields);
        assert_eq!(line.get("routed_experts"), None);
        assert_has!(line["routed_experts_error"], reason);
        assert_eq!(line["response_ids"], json!([3, 4, 5, 6]));
    }
}

#[test]
fn experts_that_skip_part_of_the_prompt_are_left_out() {
    // The sizes alone would also fit all 3 and 5 tokens.
    let fields = [sglang_experts(&[0; 15]), sglang_experts(&[0; 45])];
    let line = exported_with(json!({"routed_experts_start_len": 2}), fields);
    assert_has!(line["routed_experts_error"], "skip the first 2 tokens");
}

#[test]
fn a_weight_update_within_a_reply_splits_its_span() {
    let vllm = json!({"choice": {"weight_versions": [span("1", 0, 1), span("2", 1, 2)]}});
    let sglang = json!({"metadata": {"weight_version": "3", "weight_versions": [span("3", 0, 1)]}});
    let expected = json!([span("1", 0, 1), span("2", 1, 2), span("3", 3, 4)]);
    assert_eq!(exported([vllm, sglang])["weight_versions"], expected);
}

#[test]
fn versions_that_do_not_cover_the_sampled_tokens_are_left_out_with_the_reason() {
    let one_token = json!({"choice": {"weight_versions": [span("1", 0, 1)]}});
    let line = exported([one_token.clone(), one_token]);
    assert_eq!(line.get("weight_versions"), None);
    assert_has!(line["weight_versions_error"], "reply 1", "not those of 2 sampled tokens");
}
