//! Cleaning the history once, and starting every sandbox from the result.

use super::toy::{self, FIX, row};
use crate::support::project::{printed, read_json};
use crate::support::providers::{docker, import_from_docker};
use crate::support::{Project, Provider, RunOutput, Value, json, marker, with};
use std::collections::HashSet;

on_providers!([docker_writable, native_image] {
    samples_graders_and_later_runs_share_one_preparation,
    a_snapshot_holds_neither_the_fix_nor_the_tests,
    a_task_with_setup_is_prepared_in_each_sandbox,
    a_failed_preparation_is_not_cached,
    a_repository_in_a_volume_is_cleaned_too,
});

/// The images of `make_toy_images`, in which cleaning the history adds a line to `/prepared`.
const IMAGES: [&str; 2] = ["unirun-test:toy", "unirun-test:toy-volume"];

/// A project with snapshots of its own. It removes those on Docker when it is dropped.
struct ToyImage(Project);

impl ToyImage {
    fn new(provider: Provider, config: Value, commands: &[&str]) -> Self {
        if provider == Provider::NativeImage {
            import_from_docker(&IMAGES);
        }
        let script = format!("echo \"prepared as $(cat /prepared)\"\n{}", toy::script());
        let rows = [with(row("a", commands), json!({"eval_script": script}))];
        let sandbox = json!({"image": IMAGES[0], "env": {"UNIQUE": marker()}});
        let base = json!({"name": "swe_bench", "grading_network": false, "sandbox": sandbox});
        Self(Project::new(provider, with(base, config), &rows))
    }

    /// Starts a new run.
    fn run(&self, arguments: &[&str]) -> RunOutput {
        let _ = std::fs::remove_dir_all(self.0.path("out"));
        self.0.run(arguments)
    }

    /// The names of the Docker images that count against the budget.
    fn owned_images(&self) -> Vec<String> {
        let daemons = std::fs::read_dir(self.0.path("state/unirun/images")).into_iter().flatten();
        let records = daemons.flat_map(|daemon| daemon.unwrap().path().read_dir().unwrap());
        records
            .map(|record| super::text(&read_json(&record.unwrap().path())["name"]).to_string())
            .collect()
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
    let image = ToyImage::new(provider, config, &["cat /prepared", FIX]);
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
    let image = ToyImage::new(provider, json!({}), &looks);
    // The agent of the second run starts after a fix has been graded.
    assert_eq!(image.run(&[]).exits(0).rewards(), [Some(1.0)]);
    let mut seen = image.run(&[]).exits(0).observations("a");
    seen.remove(2);
    assert_eq!(seen, ["0", " M old/notes", "1\n0"].map(printed));
}

fn a_task_with_setup_is_prepared_in_each_sandbox(provider: Provider) {
    let image = ToyImage::new(provider, json!({"setup": "true"}), &[FIX]);
    let ran = image.run(&["--samples", "2"]).exits(0);
    assert_eq!(graders_preparations(&ran).len(), 2);
}

fn a_failed_preparation_is_not_cached(provider: Provider) {
    let flags = tempfile::tempdir().unwrap();
    let mounts = json!({"sandbox": {"mounts": [{"source": flags.path(), "target": "/flags"}]}});
    let image = ToyImage::new(provider, mounts, &[FIX]);
    std::fs::write(flags.path().join("broken"), "").unwrap();
    let ran = image.run(&["--samples", "2"]).exits(3);
    assert_eq!(ran.rewards(), [None; 2]);
    assert_has!(ran.result("a")["error"], "sandbox", "newer history", "git is broken");

    std::fs::remove_file(flags.path().join("broken")).unwrap();
    assert_eq!(image.run(&[]).exits(0).rewards(), [Some(1.0)]);
}

fn a_repository_in_a_volume_is_cleaned_too(provider: Provider) {
    let look = "git cat-file --batch-all-objects --batch | grep -ac 'THE FIX'; true";
    let image = ToyImage::new(provider, json!({"sandbox": {"image": IMAGES[1]}}), &[look, FIX]);
    let ran = image.run(&[]).exits(0);
    assert_eq!((ran.reward("a"), &ran.observations("a")[0]), (Some(1.0), &printed("0")));
}

#[test]
#[ignore = "needs Docker"]
fn a_docker_snapshot_has_its_images_config_and_nothing_of_the_run() {
    let config = json!({"sandbox": {"env": {"TOKEN": "the-runs-secret"}}});
    let image = ToyImage::new(Provider::DockerWritable, config, &[FIX]);
    image.run(&[]).exits(0);
    let inspected = docker(&["image", "inspect", &image.owned_images()[0]]);
    assert_has!(inspected, "unirun-snapshot:");
    for of_the_run in ["the-runs-secret", "unirun-test\""] {
        assert!(!inspected.contains(of_the_run), "{inspected}");
    }
    let config = &serde_json::from_str::<Value>(&inspected).unwrap()[0]["Config"];
    assert!(!config.to_string().contains("/.unirun/guest"), "{config}");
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
    let image = ToyImage::new(Provider::DockerWritable, config, &[FIX]);
    let ran = image.run(&["--samples", "2"]).exits(0);
    assert_eq!(graders_preparations(&ran).len(), 1);
    assert_has!(ran.stderr, "removed unirun-snapshot:");
    assert_eq!(image.owned_images(), [""; 0]);
}
