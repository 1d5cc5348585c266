//! Applies the operator's settings to an agent's request. Other fields keep their bytes and order.

use crate::model::api::{Api, stream_settings, without_query};
use crate::model::call::Call;
use crate::model::config::ModelConfig;
use crate::model::fields::RawFields;
use crate::model::session::ModelSession;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};
use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Fields that would select another model, or let the reply arrive after the episode.
const NEVER_SENT: [&str; 3] = ["models", "fallbacks", "background"];
/// Fields, and prefixes of tool types, that make the server access the internet for the agent.
const ONLINE_FIELDS: [&str; 3] = ["mcp_servers", "web_search_options", "plugins"];
const ONLINE_TOOLS: [&str; 5] =
    ["web_", "mcp", "code_execution", "code_interpreter", "openrouter:"];

pub struct RewrittenRequest {
    pub call: Call,
    /// A hash of the request's history.
    pub conversation: u64,
    pub wants_stream: bool,
    pub wants_usage: bool,
    pub removed: Vec<String>,
}

/// Returns the types of the removed tools.
fn remove_online_tools(fields: &mut RawFields<'_>) -> Vec<String> {
    #[derive(Deserialize)]
    struct Tool {
        r#type: String,
    }
    let online_type = |tool: &RawValue| {
        let kind = serde_json::from_str::<Tool>(tool.get()).ok()?.r#type;
        ONLINE_TOOLS.iter().any(|prefix| kind.starts_with(prefix)).then_some(kind)
    };
    let tools: Option<Vec<&RawValue>> =
        fields.raw("tools").and_then(|raw| serde_json::from_str(raw).ok());
    let mut kept = Vec::new();
    let mut removed = Vec::new();
    for tool in tools.unwrap_or_default() {
        match online_type(tool) {
            Some(kind) => removed.push(kind),
            None => kept.push(tool),
        }
    }
    if !removed.is_empty()
        && let Ok(kept) = to_raw_value(&kept)
    {
        fields.put("tools", Cow::Owned(kept));
    }
    removed
}

fn cap_output(fields: &mut RawFields<'_>, api: Api, session: &ModelSession<'_>) {
    let requested = ModelConfig::CAP_FIELDS.into_iter().find_map(|key| fields.get(key).as_u64());
    let configured = session.output_cap();
    if configured.is_some() || session.endpoint.needs_max_tokens {
        let field = session.cap_field(api);
        let others: Vec<_> =
            ModelConfig::CAP_FIELDS.into_iter().filter(|key| *key != field).collect();
        fields.remove(&others);
        fields.set(field, json!(configured.into_iter().chain(requested).min()));
    }
}

/// The error is the message for the agent.
pub fn rewrite(
    call: Call,
    session: &ModelSession<'_>,
    has_network: bool,
) -> Result<RewrittenRequest, String> {
    let api = call.api;
    let mut fields: RawFields<'_> = serde_json::from_slice(&call.body)
        .map_err(|error| format!("the request is not a JSON object: {error}"))?;
    let history = fields.raw(api.history_key()).unwrap_or_default();
    // Some servers respond to invalid messages with 500, which would look like an outage.
    let messages = serde_json::from_str::<Vec<MessageRole<'_>>>(history);
    if api != Api::Responses && !messages.is_ok_and(|messages| !messages.is_empty()) {
        return Err("`messages` must be a list of messages, each with a `role`".into());
    }
    if fields.get("n").as_f64().is_some_and(|count| count != 1.0) {
        return Err("`n` must be 1".into());
    }
    let mut hasher = DefaultHasher::new();
    (history, fields.raw("previous_response_id")).hash(&mut hasher);
    let wants_stream = fields.get("stream") == true;
    let wants_usage = fields.get("stream_options")["include_usage"] == true;

    fields.put(
        "model",
        Cow::Owned(to_raw_value(&session.endpoint.model).map_err(|it| it.to_string())?),
    );
    let mut removed = fields.remove(&NEVER_SENT);
    if !has_network {
        removed.extend(fields.remove(&ONLINE_FIELDS));
        removed.extend(remove_online_tools(&mut fields));
    }
    if without_query(&call.path) == api.path() {
        for (key, value) in session.request_fields(api) {
            if key != "stream" {
                fields.set(&key, value);
            }
        }
        cap_output(&mut fields, api, session);
    }
    if api == Api::Chat && wants_stream {
        for (key, value) in stream_settings(session.config.request_options()) {
            fields.set(&key, value);
        }
    }

    let body = fields.to_body().map_err(|it| it.to_string())?;
    let call = Call { body: body.into(), ..call };
    Ok(RewrittenRequest { call, conversation: hasher.finish(), wants_stream, wants_usage, removed })
}

#[derive(Deserialize)]
struct MessageRole<'a> {
    #[serde(borrow, rename = "role")]
    _role: Cow<'a, str>,
}
