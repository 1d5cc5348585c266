//! The Pi coding agent. It has no limit on turns of its own.

use super::install::Package;
use super::preset::{Preset, preset_config, variables, words};
use super::run::{Launch, Scene};
use crate::model::Api;
use crate::sandbox::Entry;
use serde_json::json;

preset_config!(Pi {});

impl Preset for Pi {
    const PROGRAM: &str = "pi";
    const PACKAGE: Option<&Package> = None;

    fn launch(&self, scene: &Scene<'_>) -> Launch {
        let [system, task] = scene.split_prompt();
        let settings = scene.settings.cloned().unwrap_or_default();
        let (api, base_url) = match settings.api {
            Api::Chat => ("openai-completions", scene.base_url()),
            Api::Responses => ("openai-responses", scene.base_url()),
            Api::Messages => ("anthropic-messages", scene.origin.clone()),
        };
        let model = json!({
            "id": scene.model,
            "contextWindow": settings.max_total_tokens,
            "maxTokens": settings.max_tokens_per_turn,
        });
        let provider =
            json!({"baseUrl": base_url, "api": api, "apiKey": scene.token, "models": [model]});
        let mut models = json!({"providers": {"unirun": provider}});
        crate::base::merge::drop_nulls(&mut models);

        let logs = scene.path("logs");
        let mut argv = words([
            "--print",
            "--provider",
            "unirun",
            "--model",
            scene.model,
            "--session-dir",
            &logs,
        ]);
        if !system.is_empty() {
            argv.extend(words(["--append-system-prompt", &scene.path("system.md")]));
        }
        let files = [("models.json", models.to_string()), ("system.md", system)];
        Launch {
            argv,
            env: variables([
                ("PI_CODING_AGENT_DIR", &scene.path("")),
                ("PI_OFFLINE", "1"),
                ("PI_TELEMETRY", "0"),
            ]),
            stdin: task,
            files: files.map(|(name, text)| (name.into(), Entry::file(text))).into(),
            logs: None,
        }
    }
}
