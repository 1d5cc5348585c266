//! Cleaning the history once, and starting every sandbox from the result.

use super::toy::{self, FIX, row};
use crate::support::project::{printed, read_json};
use crate::support::providers::docker;
use crate::support::{IMAGE, Project, Provider, RunOutput, Value, json, with};
use std::collections::HashSet;

on_providers!([docker_writable] {
    samples_graders_and_later_runs_share_one_preparation,
    a_snapshot_holds_neither_the_fix_nor_the_tests,
    a_task_with_setup_is_prepared_in_each_sandbox,
    a_failed_preparation_is_not_cached,
    a_repository_in_a_volume_is_cleaned_too,
});

/// Each cleaning of the history adds a random line to `/prepared`, and is slow enough to be saved.
const GIT_WRAPPER: &str = r#"#!/bin/sh
if [ "$1" = reset ]; then
    [ ! -e /flags/broken ] || { echo 'git is broken' >&2; exit 1; }
    cat /proc/sys/kernel/random/uuid >>/prepared
    sleep 1
fi
exec /usr/bin/git "$@""#;

/// A project whose image contains the toy repository. It removes its Docker images when dropped.
struct ToyImage(Project);

impl ToyImage {
    /// `last_lines` end the Dockerfile, and the agent runs `commands`.
    fn new(provider: Provider, last_lines: &str, config: Value, commands: &[&str]) -> Self {
        let script = format!("echo \"prepared as $(cat /prepared)\"\n{}", toy::script());
        let rows = [with(row("a", commands), json!({"eval_script": script}))];
        let base = json!({
            "name": "swe_bench", "grading_network": false,
            "sandbox": {"dockerfile": "image/Dockerfile", "build_network": false},
        });
        let project = Project::new(provider, with(base, config), &rows);
        project.write("image/toy.sh", toy::SETUP);
        project.write("image/git", GIT_WRAPPER);
        project.write("image/unique", project.path("").display().to_string());
        let dockerfile = format!(
            "FROM {IMAGE}\nCOPY . /context\nWORKDIR /testbed\n\
             RUN bash /context/toy.sh && install /context/git /usr/local/bin && rm -r /context\n\
             {last_lines}"
        );
        project.write("image/Dockerfile", dockerfile);
        Self(project)
    }

    /// Starts a new run.
    fn run(&self, arguments: &[&str]) -> RunOutput {
        let _ = std::fs::remove_dir_all(self.0.path("out"));
        self.0.run(arguments)
    }

    /// The names of the Docker images that count against the budget, snapshots first.
    fn owned_images(&self) -> Vec<String> {
        let daemons = std::fs::read_dir(self.0.path("state/unirun/images")).into_iter().flatten();
        let records = daemons.flat_map(|daemon| daemon.unwrap().path().read_dir().unwrap());
        let mut names: Vec<_> = records
            .map(|record| super::text(&read_json(&record.unwrap().path())["name"]).to_string())
            .collect();
        names.sort_by_key(|name| !name.starts_with("unirun-snapshot:"));
        names
    }
}

impl Drop for ToyImage {
    fn drop(&mut self) {
        for name in self.owned_images() {
            let _ = std::process::Command::new("docker").args(["rmi", &name]).output();
        }
    }
}

/// The contents of `/prepared` in each grader's sandbox.
fn graders_preparations(ran: &RunOutput) -> HashSet<String> {
    let of_sample = |sample| {
        let episode = unirun::internals::episode_dir(&ran.out, "a", sample);
        let log = std::fs::read_to_string(episode.join("artifacts/test_output.txt")).unwrap();
        log.lines().find_map(|line| line.strip_prefix("prepared as ")).unwrap().to_string()
    };
    (0..ran.results().len()).map(of_sample).collect()
}

fn samples_graders_and_later_runs_share_one_preparation(provider: Provider) {
    // With no spare sandbox, a waiter that held its place in the pool would block the preparation.
    let config = json!({"run": {"concurrency": 2, "spare_sandboxes": 0}});
    let image = ToyImage::new(provider, "", config, &["cat /prepared", FIX]);
    let first = image.run(&["--samples", "3"]).exits(0);
    assert_eq!(first.rewards(), [Some(1.0); 3]);
    let preparations = graders_preparations(&first);
    let seen: HashSet<_> = preparations.iter().map(|line| printed(line)).collect();
    assert_eq!(seen, [first.observations("a").remove(0)].into());

    let regraded = image.0.unirun(&["regrade", "out", "--out", "again"]).exits(0);
    let regraded = RunOutput { out: image.0.path("again"), ..regraded };
    assert_eq!(graders_preparations(&regraded), preparations);

    let relabelled = image.run(&["--set", "sandbox.labels.other=run"]).exits(0);
    assert_eq!(graders_preparations(&relabelled), preparations);
    let other_env = image.run(&["--set", "sandbox.env.OTHER=value"]).exits(0);
    assert_ne!(graders_preparations(&other_env), preparations);
}

fn a_snapshot_holds_neither_the_fix_nor_the_tests(provider: Provider) {
    let looks = [
        "git cat-file --batch-all-objects --batch | grep -ac 'THE FIX'; git fsck --no-progress",
        "grep -rlaE 'THE FIX|check sum|1 \\+ ' /testbed /tmp /root; git status --short",
        FIX,
        // Removing the cleaned objects must not uncover those of the image's own layer.
        "ls .git/objects/pack/*.pack | wc -l; rm -r .git/objects; mkdir -p .git/objects/pack
         find .git/objects -type f | wc -l",
    ];
    let image = ToyImage::new(provider, "", json!({}), &looks);
    // The second sample starts after the first has been graded.
    let ran = image.run(&["--samples", "2", "--concurrency", "1"]).exits(0);
    assert_eq!(ran.rewards(), [Some(1.0); 2]);
    let mut seen = image.run(&[]).exits(0).observations("a");
    seen.remove(2);
    assert_eq!(seen, ["0", " M old/notes", "1\n0"].map(printed));
}

fn a_task_with_setup_is_prepared_in_each_sandbox(provider: Provider) {
    let image = ToyImage::new(provider, "", json!({"setup": "true"}), &[FIX]);
    let ran = image.run(&["--samples", "2"]).exits(0);
    assert_eq!(graders_preparations(&ran).len(), 2);
}

fn a_failed_preparation_is_not_cached(provider: Provider) {
    let flags = tempfile::tempdir().unwrap();
    let mounts = json!({"sandbox": {"mounts": [{"source": flags.path(), "target": "/flags"}]}});
    let image = ToyImage::new(provider, "", mounts, &[FIX]);
    std::fs::write(flags.path().join("broken"), "").unwrap();
    let ran = image.run(&["--samples", "2"]).exits(3);
    assert_eq!(ran.rewards(), [None; 2]);
    assert_has!(ran.result("a")["error"], "sandbox", "newer history", "git is broken");

    std::fs::remove_file(flags.path().join("broken")).unwrap();
    assert_eq!(image.run(&[]).exits(0).rewards(), [Some(1.0)]);
}

fn a_repository_in_a_volume_is_cleaned_too(provider: Provider) {
    let look = "git cat-file --batch-all-objects --batch | grep -ac 'THE FIX'; true";
    let image = ToyImage::new(provider, "VOLUME /testbed", json!({}), &[look, FIX]);
    let ran = image.run(&[]).exits(0);
    assert_eq!((ran.reward("a"), &ran.observations("a")[0]), (Some(1.0), &printed("0")));
}

#[test]
#[ignore = "needs Docker"]
fn a_docker_snapshot_has_its_images_config_and_nothing_of_the_run() {
    let config = json!({"sandbox": {"env": {"TOKEN": "the-runs-secret"}}});
    let lines = "ENV OWN=yes\nLABEL own=yes\nCMD [\"serve\"]";
    let image = ToyImage::new(Provider::DockerWritable, lines, config, &[FIX]);
    image.run(&[]).exits(0);
    let inspected = docker(&["image", "inspect", &image.owned_images()[0]]);
    assert_has!(inspected, "unirun-snapshot:", "OWN=yes");
    for of_the_run in ["the-runs-secret", "unirun-test\"", "/.unirun/guest"] {
        assert!(!inspected.contains(of_the_run), "{inspected}");
    }
    let config = &serde_json::from_str::<Value>(&inspected).unwrap()[0]["Config"];
    assert_eq!((&config["Cmd"], &config["WorkingDir"]), (&json!(["serve"]), &json!("/testbed")));
    assert_eq!(
        (&config["Labels"]["own"], &config["Labels"]["unirun.run"]),
        (&json!("yes"), &json!(""))
    );
}

#[test]
#[ignore = "needs Docker"]
fn a_docker_snapshot_is_evicted_only_after_its_episodes() {
    let config = json!({"sandbox": {"sandbox_kwargs": {"image_budget_mb": 0}}});
    let image = ToyImage::new(Provider::DockerWritable, "", config, &[FIX]);
    let ran = image.run(&["--samples", "2"]).exits(0);
    assert_eq!(graders_preparations(&ran).len(), 1);
    assert_has!(ran.stderr, "removed unirun-snapshot:", "removed unirun-build:");
    assert_eq!(image.owned_images(), [""; 0]);
}
