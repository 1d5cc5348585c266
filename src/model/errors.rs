//! Classifies a server's error responses.

use super::response::{Attribution, Response};
use super::{json, sse};
use crate::base::text;
use regex::Regex;
use serde_json::Value;
use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

/// The messages of known servers and gateways for a full context, with any status.
const OVERFLOW_MARKERS: &[&str] = &[
    "context_length_exceeded",
    "maximum context length",
    "exceeds the context window",
    "input tokens exceed the configured limit",
    "longer than the maximum model length",
    "exceeds the maximum allowed length",
    "is longer than the model's context length",
    "exceed_context_size_error",
    "exceeds the available context size",
    "prompt is too long",
    "exceed context limit",
    "contextwindowexceedederror",
    "exceeds the maximum number of tokens allowed",
    "maximum context limit",
    "maximum input length is",
    "maximum prompt length is",
    "input is too long for requested model",
    "while limit is",
];
/// Generic wordings for a full context, which count only when the request is rejected.
static OVERFLOW: LazyLock<Regex> = LazyLock::new(|| {
    let input = r"\b(prompt|input|context|conversation|history|request|message|sequence|token)s?";
    let patterns = [
        r"\bcontext[ _-]?(length|window|size|limit|overflow|is full)".to_owned(),
        format!(r"{input}[ _]((is|are|was|length|size|text|body|entity) )*too[ _](long|large|big)"),
        format!(r"{input}[ _](length|limit|count)[^.:]{{0,40}}(exceed|reached|should be|must be)"),
        r"\b(prompt|input|conversation|tokens)s? [^.:]{0,40}(exceed|longer than)".to_owned(),
        r"(exceed|reached)\w* [^.:]{0,40}(\btokens?\b|(input|prompt|sequence|model) len)"
            .to_owned(),
        r"too many (\w+ )?tokens|reduce the length|must have less than \d+ tokens".to_owned(),
    ];
    Regex::new(&patterns.join("|")).unwrap()
});
/// Wordings for a rate limit, which often mention tokens too.
static RATE_LIMIT: LazyLock<Regex> = LazyLock::new(|| {
    let period =
        r"(\bper[ _-]|/)(min|minute|sec|second|hour|day|month)\b|\b(hourly|daily|monthly)\b";
    let named = r"rate.?limit|throttl|too many requests|\bquota|\b[io]?[tr]p[md]\b|please wait";
    Regex::new(&format!("{named}|{period}")).unwrap()
});
static CAP_OUT_OF_RANGE: LazyLock<Regex> = LazyLock::new(|| {
    let cap = r"max_?(completion_|output_?|new_)?tokens";
    let bound = r"range|too large|exceed|at most|between|less than|<=";
    Regex::new(&format!(r"range of \W?{cap}|{cap}\W[^.]{{0,30}}({bound})")).unwrap()
});
/// The messages for an output cap that does not fit the context or the model.
const CAP_MARKERS: &[&str] = &[
    "tokens for the completion",
    "in the completion",
    "output tokens",
    "tokens is too large",
    "tokens' is too large",
    "cannot be greater than max_model_len",
    "`max_tokens` exceed context limit",
];
/// The messages of SGLang, llama.cpp, Ollama and Groq for model output that they can't parse.
const UNPARSABLE_OUTPUT_MARKERS: &[&str] = &[
    "malformed_tool_call",
    "incomplete_tool_call",
    "produced output that does not match the expected",
    "failed to parse tool call arguments",
    "error parsing tool call",
    "tool_use_failed",
];
/// Content filters. They also block harmless requests, often in bursts.
const POLICY_MARKERS: &[&str] = &[
    "invalid_prompt",
    "content_filter",
    "content_policy_violation",
    "responsibleaipolicyviolation",
];
const UNKNOWN_MODEL_MARKERS: &[&str] = &[
    "model_not_found",
    "model not found",
    "invalid model",
    "unknown model",
    "not a valid model",
    "no healthy deployments",
];
const KEY_MARKERS: &[&str] = &["api key", "api_key"];
/// Anthropic, OpenAI and LiteLLM send these with status 400 or 422.
const NO_CREDIT_MARKERS: &[&str] = &[
    "credit balance",
    "api usage limits",
    "billing_hard_limit",
    "budget has been exceeded",
    "budget_exceeded",
];
/// An error rather than a zero, because the model never responded.
pub const PROMPT_TOO_LONG: &str = "the first request does not fit the model's context";
const NO_CREDIT: &str = "the account has no credit left";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ErrorClass {
    /// A limit of the episode, not an error.
    ContextFull,
    /// Retry, after the delay that the server requested, if any.
    Transient(Option<Duration>),
    /// Like `Transient`, but every episode must wait.
    RateLimit(Option<Duration>),
    /// The model's output was malformed. That is the model's failure, not an outage.
    UnparsableOutput,
    /// The request is malformed.
    BadRequest,
    /// The server will never accept this request.
    Fatal,
    /// No request will succeed until the operator follows this hint.
    Config(&'static str),
}

fn error_text(response: &Response) -> String {
    format!("{} {}", String::from_utf8_lossy(&error_payload(response)), message(response))
        .to_lowercase()
}

/// Whether the request might succeed with a lower output cap.
pub fn rejects_output_cap(response: &Response) -> bool {
    let lowered = error_text(response);
    matches!(response.status, 200 | 400 | 422)
        && !RATE_LIMIT.is_match(&lowered)
        && (CAP_MARKERS.iter().any(|it| lowered.contains(it))
            || CAP_OUT_OF_RANGE.is_match(&lowered))
}

/// Whether the server says that the request belongs on the Responses API.
pub fn asks_for_responses_api(response: &Response) -> bool {
    let lowered = error_text(response);
    matches!(response.status, 400 | 404 | 422)
        && (lowered.contains("v1/responses") || lowered.contains("responses api"))
}

/// Whether the error is a rate limit. Words that may be quoted from `request` are ignored.
pub fn is_rate_limit(response: &Response, request: &[u8]) -> bool {
    let lowered = error_text(response);
    match response.status {
        429 | 529 => true,
        // OpenRouter, when concurrent requests have reserved the balance.
        402 => retry_after(response).is_some() || lowered.contains("in_flight"),
        _ if !RATE_LIMIT.is_match(&lowered) => false,
        413 => true,
        _ => {
            // Serialize the request again, so that no JSON escape hides a word.
            let request = json::parse(&String::from_utf8_lossy(request)).unwrap_or_default();
            let request = request.to_string().to_lowercase();
            RATE_LIMIT.find_iter(&lowered).any(|words| !request.contains(words.as_str()))
        }
    }
}

/// `has_succeeded` is whether the endpoint has accepted other requests.
pub fn classify(response: &Response, request: &[u8], has_succeeded: bool) -> ErrorClass {
    let lowered = error_text(response);
    let mentions = |markers: &[&str]| markers.iter().any(|marker| lowered.contains(marker));
    let header = |name| response.headers.get(name)?.to_str().ok();
    let is_transient = match header("x-should-retry") {
        Some(advice @ ("true" | "false")) => advice == "true",
        _ => matches!(response.status, 200..300 | 408 | 409 | 429 | 500..),
    };
    let is_limited = is_rate_limit(response, request);
    let mentions_rate = is_limited || RATE_LIMIT.is_match(&lowered);
    match response.status {
        _ if response.verdict == Some(Attribution::ContextFull) => ErrorClass::ContextFull,
        // The request alone has more tokens than the account may send in a minute.
        413 if is_limited => ErrorClass::Fatal,
        // A history that exceeds a gateway's body limit is also the agent's responsibility.
        413 => ErrorClass::ContextFull,
        _ if !mentions_rate && mentions(OVERFLOW_MARKERS) => ErrorClass::ContextFull,
        _ if mentions(UNPARSABLE_OUTPUT_MARKERS) => ErrorClass::UnparsableOutput,
        401 => ErrorClass::Config(
            "check the key (OPENAI_API_KEY, or the variable that --api-key-env names)",
        ),
        402 if !is_limited => ErrorClass::Config(NO_CREDIT),
        429 if mentions(&["insufficient_quota"]) => ErrorClass::Config(NO_CREDIT),
        _ if is_limited && header("x-should-retry") == Some("false") => ErrorClass::Fatal,
        402 | 429 | 529 => ErrorClass::RateLimit(retry_after(response)),
        200..300 | 400 | 403 | 422
            if is_limited && has_succeeded && !mentions(NO_CREDIT_MARKERS) =>
        {
            ErrorClass::RateLimit(retry_after(response))
        }
        200..300 if !mentions_rate && OVERFLOW.is_match(&lowered) => ErrorClass::ContextFull,
        _ if is_transient => ErrorClass::Transient(retry_after(response)),
        400 | 422 if mentions(NO_CREDIT_MARKERS) && !has_succeeded => ErrorClass::Config(NO_CREDIT),
        400 if mentions(POLICY_MARKERS) => ErrorClass::Fatal,
        // The account or the deployment has changed, which must not be attributed to the agent.
        400 | 422
            if has_succeeded
                && [NO_CREDIT_MARKERS, KEY_MARKERS, UNKNOWN_MODEL_MARKERS]
                    .into_iter()
                    .any(mentions) =>
        {
            ErrorClass::Fatal
        }
        400 | 422 if !mentions_rate && OVERFLOW.is_match(&lowered) => ErrorClass::ContextFull,
        400 | 415 | 422 if has_succeeded => ErrorClass::BadRequest,
        _ if has_succeeded => ErrorClass::Fatal,
        403 => ErrorClass::Config("check that the key may use this model"),
        400 if mentions(KEY_MARKERS) => ErrorClass::Config("check the key"),
        400 | 404 if mentions(UNKNOWN_MODEL_MARKERS) || mentions(&["does not exist"]) => {
            ErrorClass::Config("check --model")
        }
        300..400 | 404 | 405 => {
            ErrorClass::Config("check --model and --base-url, which usually ends in /v1")
        }
        400 | 415 | 422 => ErrorClass::BadRequest,
        _ => ErrorClass::Fatal,
    }
}

/// Returns the delay that the server requests, from a header or else from the body.
fn retry_after(response: &Response) -> Option<Duration> {
    let header = |name| response.headers.get(name)?.to_str().ok();
    let seconds = |name, unit: f64| {
        Duration::try_from_secs_f64(header(name)?.trim().parse::<f64>().ok()? * unit).ok()
    };
    let until_date = || {
        let date = httpdate::parse_http_date(header("retry-after")?).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    };
    seconds("retry-after-ms", 1e-3)
        .or_else(|| seconds("retry-after", 1.0))
        .or_else(until_date)
        .or_else(|| wait_in(&error_text(response)))
}

fn wait_in(lowered: &str) -> Option<Duration> {
    static WAIT: LazyLock<Regex> = LazyLock::new(|| {
        let label = r#"(?:retry[_ ]?(?:delay|after|in)|try again (?:in|after))[\\": ]+"#;
        let time = r"(?:(\d+)m)?(\d+(?:\.\d+)?) ?(ms|milli|min|m\b|s|[,}]|$)";
        Regex::new(&format!("{label}{time}")).unwrap()
    });
    let found = WAIT.captures(lowered)?;
    let number = |group| found.get(group).and_then(|it| it.as_str().parse().ok()).unwrap_or(0.0);
    let unit = match &found[3] {
        "ms" | "milli" => 1e-3,
        "min" | "m" => 60.0,
        _ => 1.0,
    };
    Duration::try_from_secs_f64(60.0 * number(1) + unit * number(2)).ok()
}

/// Returns the body. For a stream or a reply, returns only its error, as the rest is model output.
fn error_payload(response: &Response) -> Cow<'_, [u8]> {
    let error_of =
        |data: &Value| sse::failure(data).or(data["choices"][0].get("error")).map(Value::to_string);
    let is_reply =
        |body: &Value| ["choices", "content", "output"].iter().any(|it| body[it].is_array());
    let error = if sse::is_stream(&response.body) {
        sse::all_data(&response.body).find_map(|data| error_of(&data))
    } else {
        match json::parse(&String::from_utf8_lossy(&response.body)) {
            Some(body) if is_reply(&body) => error_of(&body),
            // The body may be a truncated reply.
            None if response.is_success() && response.body.starts_with(b"{") => None,
            _ => return response.body.as_slice().into(),
        }
    };
    error.unwrap_or_default().into_bytes().into()
}

/// Extracts the error message from whichever envelope the server uses.
pub fn message(response: &Response) -> String {
    let error_payload = error_payload(response);
    let body: Value = serde_json::from_slice(&error_payload).unwrap_or_default();
    let places = ["/error/message", "/message", "/error", "/detail", "/0/error/message"];
    match places.iter().find_map(|place| body.pointer(place)?.as_str()) {
        Some(words) => text::excerpt(words, 500),
        None => text::excerpt(&String::from_utf8_lossy(&error_payload), 500),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classified(
        status: u16,
        headers: &[(&'static str, &str)],
        body: &str,
        has_succeeded: bool,
    ) -> ErrorClass {
        let header =
            |&(name, value): &(&'static str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        let headers = headers.iter().map(header).collect();
        classify(
            &Response { status, headers, body: body.into(), verdict: None },
            b"{}",
            has_succeeded,
        )
    }

    #[test]
    fn retry_after_headers_set_the_delay() {
        let after = |seconds| ErrorClass::Transient(Some(Duration::from_secs_f64(seconds)));
        let both = [("retry-after", "7"), ("retry-after-ms", "250")];
        assert_eq!(classified(503, &both, "", false), after(0.25));
        assert_eq!(classified(502, &both[..1], "<html>", false), after(7.0));
        let past = [("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")];
        assert_eq!(classified(503, &past, "", false), after(0.0));
        assert_eq!(
            classified(500, &[("retry-after", "-1")], "", false),
            ErrorClass::Transient(None)
        );
    }

    #[test]
    fn x_should_retry_overrides_the_status() {
        assert_eq!(classified(500, &[("x-should-retry", "false")], "", false), ErrorClass::Fatal);
        assert_eq!(
            classified(400, &[("x-should-retry", "true")], "", false),
            ErrorClass::Transient(None)
        );
    }

    #[test]
    fn a_rate_limit_may_give_its_wait_in_the_body() {
        for (body, seconds) in [
            (r#"[{"error": {"details": [{"retryDelay": "37s"}]}}]"#, 37.0),
            (r#"{"error": {"message": "{\"retryDelay\": \"2.5s\"}"}}"#, 2.5),
            (r#"{"retry_after": 12}"#, 12.0),
            ("Please try again in 250ms.", 0.25),
            ("Please try again in 1m30s.", 90.0),
            ("Please retry after 20 seconds.", 20.0),
        ] {
            let expected = ErrorClass::RateLimit(Some(Duration::from_secs_f64(seconds)));
            assert_eq!(classified(429, &[], body, true), expected, "{body}");
        }
    }

    #[test]
    fn a_402_is_a_rate_limit_only_if_waiting_helps() {
        let waited = ErrorClass::RateLimit(Some(Duration::from_secs(1)));
        assert_eq!(classified(402, &[("retry-after", "1")], "", true), waited);
        assert_eq!(
            classified(402, &[], "in_flight_budget_exhausted", true),
            ErrorClass::RateLimit(None)
        );
        assert_eq!(
            classified(402, &[], "Insufficient credits", true),
            ErrorClass::Config(NO_CREDIT)
        );
    }

    #[test]
    fn an_overflow_is_recognised_in_new_wordings() {
        for body in [
            "Range of input length should be [1, 4096]",
            "Your request exceeded model token limit: 4096",
            "Prompt exceeds max length",
            "The input exceeds this model's context window.",
            "Please reduce the length of the messages.",
            "`inputs` must have less than 4096 tokens. Given: 5000",
            "Total tokens of image and text exceed max message tokens.",
            r#"{"error": {"code": "input_too_long"}}"#,
        ] {
            assert_eq!(classified(400, &[], body, true), ErrorClass::ContextFull, "{body}");
        }
    }

    #[test]
    fn other_bad_requests_are_not_overflows() {
        for body in [
            "Invalid 'messages[1].tool_calls[0].id': string too long.",
            "Function call is missing a thought_signature.",
            "Unexpected token in JSON",
            "context deadline exceeded",
        ] {
            assert_eq!(classified(400, &[], body, true), ErrorClass::BadRequest, "{body}");
        }
    }

    #[test]
    fn a_rate_limit_is_never_an_overflow() {
        for (status, body) in [
            (429, "prompt is too long"),
            (400, "you used 91000 tokens while limit is 90000 per minute"),
            (400, "Too many tokens, please wait before trying again."),
            (403, "Input tokens exceed your TPM quota"),
            (
                200,
                r#"{"error": {"message": "Rate limit: input tokens exceed the configured limit"}}"#,
            ),
        ] {
            assert_eq!(classified(status, &[], body, true), ErrorClass::RateLimit(None), "{body}");
        }
    }

    #[test]
    fn the_text_of_an_aborted_reply_is_not_the_servers_error() {
        let choice = r#"{"message": {"content": "prompt is too long"}, "finish_reason": "abort"}"#;
        let body = format!(r#"{{"choices": [{choice}]}}"#);
        assert_eq!(classified(200, &[], &body, true), ErrorClass::Transient(None));
    }

    #[test]
    fn one_forbidden_request_does_not_stop_a_working_run() {
        assert!(matches!(classified(403, &[], "", false), ErrorClass::Config(_)));
        assert_eq!(classified(403, &[], "flagged", true), ErrorClass::Fatal);
    }

    #[test]
    fn an_exhausted_quota_is_a_config_error() {
        assert!(matches!(classified(429, &[], "insufficient_quota", true), ErrorClass::Config(_)));
    }
}
