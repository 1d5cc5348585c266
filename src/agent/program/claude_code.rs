//! Claude Code.

use super::install::Package;
use super::preset::{Preset, arguments, preset_config, variables};
use super::run::{Launch, LaunchContext};
use crate::sandbox::Entry;
use crate::tools::{Feature, SERVER_START_TIMEOUT};

pub const PACKAGE: Package = Package {
    name: "claude_code",
    distribution: "claude-agent-sdk",
    version: "0.2.205",
    needs_python: false,
    program: "claude_agent_sdk/_bundled/claude",
};
const DISALLOWED_TOOLS: &str = "Agent,Task,WebFetch,WebSearch,AskUserQuestion";

preset_config!(ClaudeCode {
    permission_mode: Option<String>,
    disallowed_tools: Option<Vec<String>>,
    verbose: bool,
});

impl Preset for ClaudeCode {
    const PROGRAM: &str = "claude";
    const PACKAGE: Option<&Package> = Some(&PACKAGE);
    const HOME_SKILLS: Option<&str> = Some(".claude/skills");

    fn features(&self) -> &[Feature] {
        &[
            Feature::Skills,
            Feature::StdioServers,
            Feature::HttpServers,
            Feature::SseServers,
            Feature::ServerHeaders,
        ]
    }

    fn can_resume(&self) -> bool {
        true
    }

    fn launch(&self, context: &LaunchContext<'_>) -> Launch {
        let [system, task] = context.split_prompt();
        let mode = self.permission_mode.as_deref().unwrap_or("bypassPermissions");
        let tools =
            self.disallowed_tools.as_ref().map_or(DISALLOWED_TOOLS.into(), |it| it.join(","));
        // With `=`, a value can't be mistaken for a flag.
        let mut argv = arguments([
            "--print",
            &format!("--model={}", context.model),
            &format!("--permission-mode={mode}"),
        ]);
        if !tools.is_empty() {
            argv.push(format!("--disallowedTools={tools}"));
        }
        if let Some(turns) = context.max_turns {
            argv.push(format!("--max-turns={turns}"));
        }
        if context.resumes {
            argv.push("--continue".into());
        }
        if self.verbose {
            argv.push("--verbose".into());
        }
        if !system.is_empty() {
            argv.push(format!("--append-system-prompt-file={}", context.path("system.md")));
        }
        if !context.extensions.mcp_servers.is_empty() {
            argv.push(format!("--mcp-config={}", context.path("mcp.json")));
        }
        let server_wait = SERVER_START_TIMEOUT.as_millis().to_string();
        let mut env = variables([
            ("CLAUDE_CONFIG_DIR", &context.path("")),
            ("ANTHROPIC_AUTH_TOKEN", context.token),
            ("ANTHROPIC_API_KEY", ""),
            ("ANTHROPIC_DEFAULT_HAIKU_MODEL", context.model),
            ("ANTHROPIC_DEFAULT_SONNET_MODEL", context.model),
            ("ANTHROPIC_DEFAULT_OPUS_MODEL", context.model),
            ("CLAUDE_CODE_SUBAGENT_MODEL", context.model),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ("CLAUDE_CODE_ATTRIBUTION_HEADER", "0"),
            ("IS_SANDBOX", "1"),
            // By default it soon goes on without the tools of a server that is still starting.
            ("CLAUDE_CODE_MCP_STARTUP_WAIT_MS", &server_wait),
            ("MCP_TIMEOUT", &server_wait),
            // The proxy enforces the timeouts.
            ("API_TIMEOUT_MS", "86400000"),
        ]);
        let limits = [
            (
                "CLAUDE_CODE_MAX_OUTPUT_TOKENS",
                context.settings.and_then(|it| it.max_tokens_per_turn),
            ),
            ("CLAUDE_CODE_MAX_CONTEXT_TOKENS", context.settings.and_then(|it| it.max_total_tokens)),
        ];
        for (name, limit) in limits {
            if let Some(tokens) = limit {
                env.push((name.into(), tokens.0.to_string()));
            }
        }
        // By default a server's tools are behind a search, which few model servers support.
        let servers = context.mcp_config(&[("alwaysLoad", true.into())]);
        let files = [("system.md", system), ("mcp.json", servers)];
        let files = files.map(|(name, text)| (name.into(), Entry::file(text))).into();
        Launch { argv, env, stdin: task, files, logs: Some("projects") }
    }
}
