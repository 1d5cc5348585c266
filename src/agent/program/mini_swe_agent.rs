//! mini-swe-agent.

use super::install::Package;
use super::preset::{Preset, arguments, preset_config, variables};
use super::run::{Launch, LaunchContext};
use crate::base::typed::Mapping;
use crate::sandbox::Entry;
use crate::tools::Feature;
use serde_json::{Value, json};

pub const PACKAGE: Package = Package {
    name: "mini_swe_agent",
    distribution: "mini-swe-agent",
    version: "2.4.6",
    needs_python: true,
    program: "bin/python",
};
/// Passes the task on stdin. The agent's own CLI takes it as an argument, which limits its length.
const DRIVER: &str = include_str!("mini_swe_agent.py");

preset_config!(MiniSweAgent {
    /// Merged over the agent's own `mini.yaml`.
    config: Mapping,
    /// Uni-Agent's interpreter and driver, in the sandbox.
    tool_python: Option<String>,
    run_agent_script: Option<String>,
});

impl Preset for MiniSweAgent {
    const PROGRAM: &str = "python3";
    const PACKAGE: Option<&Package> = Some(&PACKAGE);

    fn configured_program(&self) -> Option<Vec<String>> {
        self.tool_python.clone().map(|python| vec![python])
    }

    fn features(&self) -> &[Feature] {
        // It has no MCP client, and is only told where the servers are.
        &[Feature::StdioServers, Feature::HttpServers, Feature::SseServers]
    }

    fn launch(&self, context: &LaunchContext<'_>) -> Launch {
        let request = json!({
            "task": context.prompt() + &context.extensions.describe_servers(),
            "gateway_url": context.base_url(),
            "agent": {"step_limit": context.max_turns.unwrap_or(0)},
            "config": self.config,
        });
        Launch {
            argv: match &self.run_agent_script {
                Some(script) => arguments([script]),
                None => arguments(["-I", &context.path("driver.py")]),
            },
            env: variables([
                ("MSWEA_GLOBAL_CONFIG_DIR", &context.path("")),
                ("MSWEA_SILENT_STARTUP", "1"),
                ("MSWEA_COST_TRACKING", "ignore_errors"),
                ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
            ]),
            stdin: request.to_string(),
            files: [("driver.py".into(), Entry::file(DRIVER))].into(),
            logs: None,
        }
    }

    /// Uni-Agent's driver always exits with 0, and prints the agent's status in its last line.
    fn has_finished(&self, stdout: &str) -> bool {
        let last = || stdout.lines().rev().find_map(|it| serde_json::from_str::<Value>(it).ok());
        self.run_agent_script.is_none() || last().is_some_and(|it| it["exit_status"] == "Submitted")
    }
}
