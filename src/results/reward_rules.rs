//! The changes to reward rules between releases, used to warn about runs that mix them.

use crate::task::info::{FamilyInfo, FamilyKind};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeSet;

/// The version of a run whose `run.json` names none.
const FIRST_VERSION: u32 = 1;
const CURRENT_VERSION: u32 = CHANGES[CHANGES.len() - 1].version;

/// Sorted by version. Add a row for each change that can affect a reward.
const CHANGES: &[RuleChange] = &[
    RuleChange {
        version: 2,
        phase: Phase::Agent,
        applies: |task| task.uses_model() && task.kind() != FamilyKind::Harbor,
        summary: "waiting for the model no longer counts against `timeout`",
    },
    RuleChange {
        version: 2,
        phase: Phase::Agent,
        applies: TaskProfile::uses_model,
        summary: "an unfinished or filtered reply is retried, and is then a `model` error",
    },
    RuleChange {
        version: 2,
        phase: Phase::Agent,
        applies: |task| task.uses_model() && !["react", "replay"].contains(&&*task.agent),
        summary: "an agent program that fails before its first model call is an error",
    },
    RuleChange {
        version: 2,
        phase: Phase::Agent,
        applies: |task| task.agent == "react" && task.kind() != FamilyKind::Answer,
        summary: "the shell and editor tools behave differently, and the editor shows images",
    },
    RuleChange {
        version: 2,
        phase: Phase::Grading,
        applies: |_| true,
        summary: "a grader's zero, timeout or crash is checked against a control run",
    },
    RuleChange {
        version: 2,
        phase: Phase::Agent,
        applies: |task| task.is_graded_in_place,
        summary: "in-place grading scores 0 if the agent replaced or hooked the test runner",
    },
    RuleChange {
        version: 2,
        phase: Phase::Grading,
        applies: |task| task.kind() == FamilyKind::Harbor,
        summary: "a Harbor verifier gets the trajectory, and may give several rewards",
    },
    RuleChange {
        version: 2,
        phase: Phase::Grading,
        applies: |task| task.kind() == FamilyKind::Answer,
        summary: "`numeric` and `boxed` read answers differently, and thinking is not scored",
    },
    RuleChange {
        version: 2,
        phase: Phase::Grading,
        applies: |task| task.has_judge,
        summary: "the judge is shown different parts of the reply and the files",
    },
    RuleChange {
        version: 2,
        phase: Phase::Agent,
        applies: |task| task.kind() == FamilyKind::Swe,
        summary: "SWE sandboxes set OMP_NUM_THREADS, and activate the conda environment",
    },
    RuleChange {
        version: 2,
        phase: Phase::Grading,
        applies: |task| task.kind() == FamilyKind::Swe,
        summary: "a SWE submission that forces its tests to pass scores 0",
    },
    RuleChange {
        version: 2,
        phase: Phase::Agent,
        applies: TaskProfile::uses_model,
        summary: "a failure that the agent's own request causes is scored, as is a full context",
    },
    RuleChange {
        version: 2,
        phase: Phase::Agent,
        applies: |task| task.has_network,
        summary: "a sandbox's network has only TCP, and no private addresses",
    },
    RuleChange {
        version: 2,
        phase: Phase::Agent,
        applies: |task| task.has_native_image,
        summary: "`native` runs the task's image, and not the host's programs",
    },
    RuleChange {
        version: 2,
        phase: Phase::Agent,
        applies: |task| task.has_setup,
        summary: "a row's `setup` runs, and the services that `setup` starts last through grading",
    },
    RuleChange {
        version: 2,
        phase: Phase::Agent,
        applies: |task| task.agent == "claude_code",
        summary: "Claude Code gets the skills in the image's `~/.claude/skills`",
    },
    RuleChange {
        version: 2,
        phase: Phase::Agent,
        applies: |task| task.kind() == FamilyKind::Harbor && task.has_network,
        summary: "a Harbor sandbox starts with the network of its `[environment]`, not of its phase",
    },
];

struct RuleChange {
    /// The first version with the new rule.
    version: u32,
    phase: Phase,
    applies: fn(&TaskProfile) -> bool,
    summary: &'static str,
}

/// The phase that must be repeated to apply a new rule to an episode.
#[derive(PartialEq)]
enum Phase {
    Agent,
    Grading,
}

/// The properties of a task that decide which rules apply to it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TaskProfile {
    pub family: String,
    pub agent: String,
    pub has_judge: bool,
    pub is_graded_in_place: bool,
    pub has_network: bool,
    /// The task names an image, and the config lists the `native` provider.
    pub has_native_image: bool,
    pub has_setup: bool,
}

impl TaskProfile {
    /// One profile per family in the settings of a `run.json`. Ignores what only rows set.
    pub fn all_in(settings: &Value) -> Vec<Self> {
        let profile = |(family, task): (&String, &Value)| {
            let agents = [&settings["agent"], &task["agent"]["name"], &task["agent"]];
            let (sandbox, kind) = (&task["sandbox"], FamilyInfo::of(family).kind());
            let is_on = |network: &Value| *network == true || network.is_object();
            let provider = &sandbox["provider"];
            let providers =
                provider.as_array().map_or(std::slice::from_ref(provider), Vec::as_slice);
            Self {
                family: family.clone(),
                agent: agents.into_iter().find_map(Value::as_str).unwrap_or("react").into(),
                has_judge: settings["judge"].is_string(),
                is_graded_in_place: task["grading"] == "in_place" || kind == FamilyKind::Harbor,
                has_network: settings["no_network"] != true
                    && (matches!(kind, FamilyKind::Harbor | FamilyKind::Swe)
                        || is_on(&sandbox["network"])
                        || is_on(&task["grading_network"])),
                has_native_image: sandbox["image"].is_string()
                    && providers.iter().any(|name| name == "native"),
                has_setup: task["setup"].is_string(),
            }
        };
        settings["tasks"].as_object().into_iter().flatten().map(profile).collect()
    }

    fn kind(&self) -> FamilyKind {
        FamilyInfo::of(&self.family).kind()
    }

    fn uses_model(&self) -> bool {
        !["oracle", "noop", "predictions"].contains(&&*self.agent)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RuleVersions(BTreeSet<u32>);

impl Default for RuleVersions {
    fn default() -> Self {
        Self([FIRST_VERSION].into())
    }
}

impl RuleVersions {
    pub fn current() -> Self {
        Self([CURRENT_VERSION].into())
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.extend(&other.0);
    }

    pub fn with_current(&self) -> Self {
        Self(&self.0 | &Self::current().0)
    }

    /// The rules that differ between these versions, and apply to any of the tasks.
    pub fn changes(&self, tasks: &[TaskProfile]) -> ChangedRules {
        let (Some(&oldest), Some(&newest)) = (self.0.first(), self.0.last()) else {
            return ChangedRules::default();
        };
        let changes: Vec<_> = CHANGES
            .iter()
            .filter(|change| oldest < change.version && change.version <= newest)
            .filter(|change| tasks.iter().any(change.applies))
            .collect();
        let mut rules = ChangedRules {
            summaries: changes.iter().map(|change| change.summary).collect(),
            needs_new_run: changes.iter().any(|change| change.phase == Phase::Agent),
        };
        if oldest < newest && newest > CURRENT_VERSION {
            rules.summaries.push("rules of a newer unirun, which this one does not know");
            rules.needs_new_run = true;
        }
        rules
    }
}

#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct ChangedRules {
    summaries: Vec<&'static str>,
    /// Whether some of the changes can't be applied by regrading the stored submissions.
    #[serde(skip)]
    pub needs_new_run: bool,
}

impl ChangedRules {
    pub fn is_empty(&self) -> bool {
        self.summaries.is_empty()
    }

    /// Logs one warning, unless no rule changed.
    pub fn warn(&self, situation: &str) {
        if self.is_empty() {
            return;
        }
        let rules: String = self.summaries.iter().map(|rule| format!("\n  {rule}")).collect();
        let advice = if self.needs_new_run {
            "run the older episodes again with a new --out (`unirun regrade` applies only the changes to grading)"
        } else {
            "grade the older episodes again with `unirun regrade`"
        };
        tracing::warn!(
            "{situation}; these rules changed:{rules}\nfor consistent rewards, {advice}"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn changed(versions: &[u32], settings: Value) -> ChangedRules {
        RuleVersions(versions.iter().copied().collect()).changes(&TaskProfile::all_in(&settings))
    }

    #[test]
    fn changes_are_sorted_by_version() {
        assert!(CHANGES.is_sorted_by_key(|change| change.version));
    }

    #[test]
    fn one_version_has_no_changes() {
        for version in [1, 2, 99] {
            let rules = changed(&[version], json!({"tasks": {"file_tasks": {}}}));
            assert_eq!(rules.summaries, [""; 0]);
        }
    }

    #[test]
    fn a_change_to_grading_alone_needs_no_new_run() {
        let rules = changed(&[1, 2], json!({"agent": "oracle", "tasks": {"answer": {}}}));
        assert!(rules.summaries.iter().any(|rule| rule.contains("`numeric`")));
        assert!(!rules.needs_new_run);
    }

    #[test]
    fn changes_to_sandboxes_apply_only_to_the_tasks_that_use_them() {
        for (task, expected) in [
            (json!({}), [false; 3]),
            (json!({"sandbox": {"network": true, "image": "a"}}), [true, false, false]),
            (json!({"sandbox": {"provider": ["native"], "image": "a"}}), [false, true, false]),
            (json!({"sandbox": {"provider": "native"}, "setup": "true"}), [false, false, true]),
        ] {
            let rules = changed(&[1, 2], json!({"tasks": {"file_tasks": task}})).summaries.concat();
            assert_eq!(["TCP", "`native`", "`setup`"].map(|it| rules.contains(it)), expected);
        }
    }

    #[test]
    fn a_newer_version_is_reported_as_unknown() {
        let rules = changed(&[CURRENT_VERSION, 99], json!({"tasks": {"answer": {}}}));
        assert_eq!(rules.summaries, ["rules of a newer unirun, which this one does not know"]);
    }
}
