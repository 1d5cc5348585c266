//! Builds a result's `info.network`.

use crate::base::typed::Mapping;
use crate::sandbox::NetworkLog;
use serde_json::json;

pub const INFO_KEY: &str = "network";

/// Adds the hosts that the agent and the grader tried to reach, if any. The agent's are stored with
/// the submission, so when that is graded again they are already in `info`.
pub fn add_to_info(info: &mut Mapping, agent: &NetworkLog, grader: &NetworkLog) {
    if agent.is_empty() && grader.is_empty() {
        return;
    }
    let network = info.entry(INFO_KEY).or_insert_with(|| json!(agent));
    if let Some(network) = network.as_object_mut().filter(|_| !grader.is_empty()) {
        network.insert("grader".into(), json!(grader));
    }
}
