//! Claude Code.

use super::install::Package;
use super::preset::{Preset, preset_config, variables, words};
use super::run::{Launch, Scene};
use crate::sandbox::Entry;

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

    fn launch(&self, scene: &Scene<'_>) -> Launch {
        let [system, task] = scene.split_prompt();
        let mode = self.permission_mode.as_deref().unwrap_or("bypassPermissions");
        let tools =
            self.disallowed_tools.as_ref().map_or(DISALLOWED_TOOLS.into(), |it| it.join(","));
        // With `=`, no value can pass for a flag.
        let mut argv = words([
            "--print",
            &format!("--model={}", scene.model),
            &format!("--permission-mode={mode}"),
        ]);
        argv.extend((!tools.is_empty()).then(|| format!("--disallowedTools={tools}")));
        argv.extend(scene.max_turns.map(|turns| format!("--max-turns={turns}")));
        argv.extend(self.verbose.then(|| "--verbose".into()));
        if !system.is_empty() {
            argv.push(format!("--append-system-prompt-file={}", scene.path("system.md")));
        }
        let mut env = variables([
            ("CLAUDE_CONFIG_DIR", &scene.path("")),
            ("ANTHROPIC_AUTH_TOKEN", scene.token),
            ("ANTHROPIC_API_KEY", ""),
            ("ANTHROPIC_DEFAULT_HAIKU_MODEL", scene.model),
            ("ANTHROPIC_DEFAULT_SONNET_MODEL", scene.model),
            ("ANTHROPIC_DEFAULT_OPUS_MODEL", scene.model),
            ("CLAUDE_CODE_SUBAGENT_MODEL", scene.model),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ("CLAUDE_CODE_ATTRIBUTION_HEADER", "0"),
            ("IS_SANDBOX", "1"),
            // The proxy has the deadlines.
            ("API_TIMEOUT_MS", "86400000"),
        ]);
        let limits = scene.settings.map(|it| [it.max_tokens_per_turn, it.max_total_tokens]);
        let names = ["CLAUDE_CODE_MAX_OUTPUT_TOKENS", "CLAUDE_CODE_MAX_CONTEXT_TOKENS"];
        for (name, limit) in names.into_iter().zip(limits.unwrap_or_default()) {
            env.extend(limit.map(|tokens| (name.into(), tokens.0.to_string())));
        }
        let files = [("system.md".into(), Entry::file(system))].into();
        Launch { argv, env, stdin: task, files, logs: Some("projects") }
    }
}
