//! OpenAI's Codex CLI. It has no limit on turns of its own.

use super::install::Package;
use super::preset::{Preset, preset_config, variables, words};
use super::run::{Launch, Scene};
use crate::sandbox::Entry;

pub const PACKAGE: Package = Package {
    name: "codex",
    distribution: "openai-codex-cli-bin",
    version: "0.173.0",
    needs_python: false,
    program: "codex_cli_bin/bin/codex",
};

preset_config!(Codex {
    /// Uni-Agent's script that starts Codex, in the sandbox.
    tool_script: Option<String>,
});

impl Preset for Codex {
    const PROGRAM: &str = "codex";
    const PACKAGE: Option<&Package> = Some(&PACKAGE);

    fn named_program(&self) -> Option<Vec<String>> {
        self.tool_script.as_deref().map(|script| words(["bash", script]))
    }

    fn launch(&self, scene: &Scene<'_>) -> Launch {
        let (base_url, model) = (scene.base_url(), scene.model);
        if self.tool_script.is_some() {
            let env = variables([
                ("CODEX_API_BASE", &base_url),
                ("CODEX_API_KEY", scene.token),
                ("CODEX_MODEL", model),
                ("CODEX_PROJECT_DIR", &scene.workspace.display().to_string()),
            ]);
            return Launch { env, stdin: scene.prompt(), ..Launch::default() };
        }
        let [system, task] = scene.split_prompt();
        let mut config = toml::toml! {
            model = model
            model_provider = "unirun"
            web_search = "disabled"
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            features.plugins = false
            features.apps = false

            [model_providers.unirun]
            name = "unirun"
            base_url = base_url
            env_key = "OPENAI_API_KEY"
            // The proxy has the deadlines.
            stream_idle_timeout_ms = 86_400_000
        };
        if !system.is_empty() {
            config.insert("developer_instructions".into(), system.into());
        }
        if let Some(tokens) = scene.settings.and_then(|settings| settings.max_total_tokens) {
            config.insert("model_context_window".into(), tokens.0.into());
        }
        Launch {
            // It is in a sandbox already, in which its own can't start.
            argv: words([
                "exec",
                "--skip-git-repo-check",
                "--dangerously-bypass-approvals-and-sandbox",
            ]),
            env: variables([("CODEX_HOME", &scene.path(""))]),
            stdin: task,
            files: [("config.toml".into(), Entry::file(config.to_string()))].into(),
            logs: Some("sessions"),
        }
    }
}
