//! mini-swe-agent.

use super::install::Package;
use super::preset::{Preset, preset_config, variables, words};
use super::run::{Launch, Scene};
use crate::base::typed::Mapping;
use crate::sandbox::Entry;
use serde_json::{Value, json};

pub const PACKAGE: Package = Package {
    name: "mini_swe_agent",
    distribution: "mini-swe-agent",
    version: "2.4.6",
    needs_python: true,
    program: "bin/python",
};
/// Its own command line takes the task as an argument, whose length is limited.
const DRIVER: &str = include_str!("mini_swe_agent.py");

preset_config!(MiniSweAgent {
    /// Laid over its own `mini.yaml`.
    config: Mapping,
    /// Uni-Agent's interpreter and driver, in the sandbox.
    tool_python: Option<String>,
    run_agent_script: Option<String>,
});

impl Preset for MiniSweAgent {
    const PROGRAM: &str = "python3";
    const PACKAGE: Option<&Package> = Some(&PACKAGE);

    fn named_program(&self) -> Option<Vec<String>> {
        self.tool_python.clone().map(|python| vec![python])
    }

    fn launch(&self, scene: &Scene<'_>) -> Launch {
        let order = json!({
            "task": scene.prompt(),
            "gateway_url": scene.base_url(),
            "agent": {"step_limit": scene.max_turns.unwrap_or(0)},
            "config": self.config,
        });
        Launch {
            argv: match &self.run_agent_script {
                Some(script) => words([script]),
                None => words(["-I", &scene.path("driver.py")]),
            },
            env: variables([
                ("MSWEA_GLOBAL_CONFIG_DIR", &scene.path("")),
                ("MSWEA_SILENT_STARTUP", "1"),
                ("MSWEA_COST_TRACKING", "ignore_errors"),
                ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
            ]),
            stdin: order.to_string(),
            files: [("driver.py".into(), Entry::file(DRIVER))].into(),
            logs: None,
        }
    }

    /// Uni-Agent's driver exits with 0 however the agent ended, and says how in its last line.
    fn has_finished(&self, stdout: &str) -> bool {
        let last = || stdout.lines().rev().find_map(|it| serde_json::from_str::<Value>(it).ok());
        self.run_agent_script.is_none() || last().is_some_and(|it| it["exit_status"] == "Submitted")
    }
}
