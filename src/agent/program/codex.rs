//! OpenAI's Codex CLI, which has no turn limit of its own.

use super::install::Package;
use super::preset::{Preset, arguments, preset_config, variables};
use super::run::{Launch, LaunchContext};
use crate::sandbox::Entry;
use crate::tools::{Feature, McpServer, McpTransport, SERVER_START_TIMEOUT};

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

    fn configured_program(&self) -> Option<Vec<String>> {
        self.tool_script.as_deref().map(|script| arguments(["bash", script]))
    }

    fn features(&self) -> &[Feature] {
        if self.tool_script.is_some() {
            return &[];
        }
        &[Feature::Skills, Feature::StdioServers, Feature::HttpServers, Feature::ServerHeaders]
    }

    fn can_resume(&self) -> bool {
        self.tool_script.is_none()
    }

    fn launch(&self, context: &LaunchContext<'_>) -> Launch {
        let base_url = context.base_url();
        let model = context.model;
        if self.tool_script.is_some() {
            let env = variables([
                ("CODEX_API_BASE", &base_url),
                ("CODEX_API_KEY", context.token),
                ("CODEX_MODEL", model),
                ("CODEX_PROJECT_DIR", &context.workspace.display().to_string()),
            ]);
            return Launch { env, stdin: context.prompt(), ..Launch::default() };
        }
        let [system, task] = context.split_prompt();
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
            // The proxy enforces the timeouts.
            stream_idle_timeout_ms = 86_400_000
        };
        if !system.is_empty() {
            config.insert("developer_instructions".into(), system.into());
        }
        if let Some(tokens) = context.settings.and_then(|settings| settings.max_total_tokens) {
            config.insert("model_context_window".into(), tokens.0.into());
        }
        let servers = context.extensions.mcp_servers.iter();
        let servers = servers.map(|server| (server.name.clone(), server_table(server).into()));
        config.insert("mcp_servers".into(), servers.collect::<toml::Table>().into());
        // Codex's own sandbox can't start inside ours.
        let mut argv = arguments([
            "exec",
            "--skip-git-repo-check",
            "--dangerously-bypass-approvals-and-sandbox",
        ]);
        if context.resumes {
            argv.extend(arguments(["resume", "--last", "-"]));
        }
        Launch {
            argv,
            env: variables([("CODEX_HOME", &context.path(""))]),
            stdin: task,
            files: [("config.toml".into(), Entry::file(config.to_string()))].into(),
            logs: Some("sessions"),
        }
    }
}

fn server_table(server: &McpServer) -> toml::Table {
    // Unless a server is required, Codex goes on without one that is slow or fails.
    let mut table = toml::toml! {
        required = true
        startup_timeout_sec = (SERVER_START_TIMEOUT.as_secs_f64())
    };
    match &server.transport {
        McpTransport::Stdio { command, args } => {
            table.insert("command".into(), command.as_str().into());
            table.insert("args".into(), args.clone().into());
        }
        McpTransport::Http(endpoint) | McpTransport::Sse(endpoint) => {
            table.insert("url".into(), endpoint.url.as_str().into());
            table.insert("http_headers".into(), endpoint.header_texts().into());
        }
    }
    table
}
