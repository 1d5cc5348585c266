//! A task's skills, for each agent that takes them.

use super::*;
use crate::agents::presets;
use crate::agents::wire::{self, Said};

const SKILL: &str =
    "---\nname: write-answer\ndescription: Writes <the> answer file.\n---\nWrite forty-two.";

on_providers!([docker, native_image] {
    react_gets_a_list_of_the_skills,
    a_missing_skills_directory_is_a_warning,
});

/// A suite whose one task has a skill below `dir`, and these keys in `[environment]`.
fn suite(provider: Provider, agent: Value, dir: &str, keys: &str) -> Suite {
    let suite = Suite::on(provider, json!({"agent": agent}));
    let dockerfile = format!("FROM {IMAGE}\nCOPY skills {dir}\nWORKDIR /app");
    let files = [
        ("instruction.md", "Use your skill.\n"),
        ("environment/Dockerfile", &dockerfile),
        ("environment/skills/README.md", "No skill."),
        ("environment/skills/write-answer/SKILL.md", SKILL),
    ];
    suite.add("t", &format!("[environment]\n{keys}"), &[], &files);
    suite
}

fn react_gets_a_list_of_the_skills(provider: Provider) {
    let model = wire::solver();
    let suite = suite(provider, json!({}), "/skills", "skills_dir = '/skills/'");
    suite.0.run_with(&model, &["--no-network"]).exits(0);
    let list = "<available_skills>
  <skill>
    <name>write-answer</name>
    <description>Writes &lt;the&gt; answer file.</description>
    <location>/skills/write-answer/SKILL.md</location>
  </skill>
</available_skills>";
    let prompt = model.requests()[0].prompt().to_string();
    assert!(prompt.starts_with("Use your skill.\n\n") && prompt.ends_with(list), "{prompt}");
}

fn a_missing_skills_directory_is_a_warning(provider: Provider) {
    let suite = Suite::on(provider, json!({}));
    let ran = suite.add("t", "[environment]\nskills_dir = '/none'", &[SOLVE], &[]).run_offline();
    assert_has!(ran.stderr, "`skills_dir`, \"/none\", has no NAME/SKILL.md");
    assert_eq!(ran.exits(0).reward("t"), Some(1.0));
}

/// Runs Claude Code with a model that loads the skill, and checks that it gets the skill's text.
fn assert_claude_code_loads_the_skill(dir: &str, keys: &str) {
    let model = Model::new(|request| {
        let load = ("Skill", json!({"skill": "write-answer"}));
        Said("", (wire::results(request) == 0).then_some(load)).to(request)
    });
    suite(Provider::Docker, presets::agent("claude_code"), dir, keys).run_preset(&model).exits(0);
    assert_has!(model.requests()[0].text, "write-answer", "answer file.");
    assert_has!(model.requests().last().unwrap().text, "Write forty-two.");
}

#[test]
#[ignore = "needs Docker and the agent"]
fn claude_code_gets_the_tasks_skills() {
    assert_claude_code_loads_the_skill("/skills", "skills_dir = '/skills'");
}

#[test]
#[ignore = "needs Docker and the agent"]
fn claude_code_gets_the_skills_in_the_images_home() {
    assert_claude_code_loads_the_skill("/root/.claude/skills", "");
}

fn assert_preset_lists_the_skill(name: &str) {
    let model = wire::solver();
    let suite = suite(Provider::Docker, presets::agent(name), "/skills", "skills_dir = '/skills'");
    suite.run_preset(&model).exits(0);
    assert_has!(model.requests()[0].text, "write-answer/SKILL.md", "answer file.");
}

#[test]
#[ignore = "needs Docker and the agent"]
fn codex_gets_the_tasks_skills() {
    assert_preset_lists_the_skill("codex");
}

#[test]
#[ignore = "needs Docker and the agent"]
fn pi_gets_the_tasks_skills() {
    assert_preset_lists_the_skill("pi");
}
