//! Checks that the model can call tools, and that the judge can score a rubric.

use super::finding::{Finding, Status};
use crate::base::log::EpisodeLog;
use crate::base::outcome::Failure;
use crate::base::typed::{self, AtLeast, Seconds};
use crate::config::{Config, FamilyDefaults};
use crate::judge::JudgeInput;
use crate::model::Conversation;
use crate::model::{Budget, Endpoint, ModelConfig, ModelSession, NextReply, trace};
use serde_json::json;
use std::time::Instant;

const CHECK: &str = "endpoint";
const TIMEOUT: Seconds = Seconds::new(120);

/// Sends one request to each configured endpoint.
pub async fn check(config: &Config, entries: &[FamilyDefaults<'_>]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut checked = Vec::new();
    for entry in entries.iter().filter(|entry| entry.names_an_endpoint) {
        match config.endpoint(entry.family) {
            Ok(endpoint) if checked.contains(&name_of(&endpoint)) => {}
            Ok(endpoint) => {
                let result = probe_model(&endpoint, &entry.agent.model).await;
                findings.push(result.unwrap_or_else(failed_request));
                checked.push(name_of(&endpoint));
            }
            Err(error) => {
                let advice = "Configure the endpoint as you would for `unirun run`.";
                findings.push(Finding::failed(CHECK, format!("{error:#}"), advice));
            }
        }
    }
    findings.dedup();
    if findings.is_empty() {
        findings.push(Finding::new(CHECK, Status::Skipped, "pass --base-url and --model"));
    }
    if config.has_judge() {
        findings.push(match probe_judge(config).await {
            Ok(()) => Finding::ok("judge", "the judge scores a rubric"),
            Err(error) => {
                let advice = "Check `run.judge_base_url`, `run.judge_model` and JUDGE_API_KEY.";
                Finding::failed("judge", format!("{error:#}"), advice)
            }
        });
    }
    findings
}

async fn probe_judge(config: &Config) -> anyhow::Result<()> {
    let dir = tempfile::tempdir()?;
    let log = EpisodeLog::open(&dir.path().join("log"))?;
    let rubric = typed::parse(json!({"rubric": [{"name": "correct"}]}))?;
    let prompt = [json!({"role": "user", "content": "What is 6 times 7?"})];
    config
        .judge()?
        .score(&rubric, &prompt, &JudgeInput::from_answer("42"), dir.path(), &log)
        .await?;
    Ok(())
}

fn name_of(endpoint: &Endpoint) -> String {
    format!("`{}` at {}", endpoint.model, endpoint.public_url())
}

fn failed_request(failure: Failure) -> Finding {
    let default_advice = "Check that the server is up at --base-url, and accepts tools \
        and the keys of `agent.model`.";
    let message = failure.to_string();
    let (found, advice) = match &failure {
        // The last line of such a message is advice.
        Failure::Config(_) => message.rsplit_once('\n').unwrap_or((&message, default_advice)),
        Failure::Episode(error) => (&*error.message, default_advice),
        _ => (&*message, default_advice),
    };
    Finding::failed(CHECK, found, advice)
}

async fn probe_model(endpoint: &Endpoint, model: &ModelConfig) -> Result<Finding, Failure> {
    let dir = tempfile::tempdir()?;
    let log = EpisodeLog::open(&dir.path().join("log"))?;
    let budget = Budget::start(1, TIMEOUT.0);
    let model = ModelConfig { max_retries: Some(AtLeast(0)), ..model.clone() };
    let session =
        ModelSession::new(endpoint, &model, &budget, &log, dir.path().join(trace::FILE_NAME));
    let prompt = json!({"role": "user", "content": "Call the tool `submit` now."});
    let tool = json!({"type": "function", "function": {
        "name": "submit",
        "description": "Ends the task.",
        "parameters": {"type": "object", "properties": {}},
    }});

    let started_at = Instant::now();
    let answer = Conversation::new(&session, &[prompt], &[tool]).next_reply().await?;
    let found =
        format!("{} responds in {:.1} s", name_of(endpoint), started_at.elapsed().as_secs_f64());
    Ok(match answer {
        NextReply::Reply(reply) if !reply.calls.is_empty() => {
            Finding::ok(CHECK, format!("{found}, and calls tools"))
        }
        NextReply::Reply(_) => Finding::warning(
            CHECK,
            format!("{found}, but did not call the requested tool"),
            "Enable tool calling on the server: --enable-auto-tool-choice and --tool-call-parser \
             for vLLM, --tool-call-parser for SGLang, --jinja for llama.cpp.",
        ),
        NextReply::Stop(reason) => Finding::warning(
            CHECK,
            format!("{found}, but stopped with `{reason}`"),
            "Raise the token limits in `agent.model`, or the server's context length.",
        ),
    })
}
