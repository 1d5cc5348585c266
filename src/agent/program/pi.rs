//! The Pi coding agent, which has no turn limit of its own.

use super::install::Package;
use super::preset::{Preset, arguments, preset_config, variables};
use super::run::{Launch, LaunchContext};
use crate::model::Api;
use crate::sandbox::Entry;
use crate::tools::Feature;
use serde_json::json;

preset_config!(Pi {});

impl Preset for Pi {
    const PROGRAM: &str = "pi";
    const PACKAGE: Option<&Package> = None;

    fn features(&self) -> &[Feature] {
        &[Feature::Skills, Feature::StdioServers, Feature::HttpServers, Feature::ServerHeaders]
    }

    fn can_resume(&self) -> bool {
        true
    }

    fn launch(&self, context: &LaunchContext<'_>) -> Launch {
        let [system, task] = context.split_prompt();
        let settings = context.settings.cloned().unwrap_or_default();
        let (api, base_url) = match settings.api {
            Api::Chat => ("openai-completions", context.base_url()),
            Api::Responses => ("openai-responses", context.base_url()),
            Api::Messages => ("anthropic-messages", context.origin.clone()),
        };
        let model = json!({
            "id": context.model,
            "contextWindow": settings.max_total_tokens,
            "maxTokens": settings.max_tokens_per_turn,
        });
        let provider =
            json!({"baseUrl": base_url, "api": api, "apiKey": context.token, "models": [model]});
        let mut models = json!({"providers": {"unirun": provider}});
        crate::base::merge::drop_nulls(&mut models);

        let logs = context.path("logs");
        let mut argv = arguments([
            "--print",
            "--provider",
            "unirun",
            "--model",
            context.model,
            "--session-dir",
            &logs,
        ]);
        if context.resumes {
            argv.push("--continue".into());
        }
        if !system.is_empty() {
            argv.extend(arguments(["--append-system-prompt", &context.path("system.md")]));
        }
        // By default the model can reach a server's tools only through a script.
        let servers = context.mcp_config(&[("exposure", "direct".into())]);
        let files =
            [("models.json", models.to_string()), ("system.md", system), ("mcp.json", servers)];
        Launch {
            argv,
            env: variables([
                ("PI_CODING_AGENT_DIR", &context.path("")),
                ("PI_OFFLINE", "1"),
                ("PI_TELEMETRY", "0"),
            ]),
            stdin: task,
            files: files.map(|(name, text)| (name.into(), Entry::file(text))).into(),
            logs: None,
        }
    }
}
