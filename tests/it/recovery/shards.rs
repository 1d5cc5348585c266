//! `--shard I/N`.

use super::numbered;
use crate::support::project::read_json;
use crate::support::*;

fn run_shard(project: &Project, shard: &str, out: &str) -> RunOutput {
    let flags = ["--agent", "noop", "--samples", "2", "--min-reward", "0"];
    let run = ["run", "--config", "config.yaml", "--shard", shard, "--out", out];
    RunOutput { out: project.path(out), ..project.unirun(&[&run[..], &flags].concat()) }
}

#[test]
fn a_task_has_the_same_shard_in_every_release_and_its_samples_stay_together() {
    let project = Project::local(&numbered(10));
    let ids = |shard: &str, out: &str| {
        let ran = run_shard(&project, shard, out).exits(0);
        assert_eq!(read_json(&ran.out.join("run.json"))["selection"]["shard"], shard);
        ran.results()
            .iter()
            .map(|it| it["task_id"].as_str().unwrap().to_string())
            .collect::<String>()
    };
    // The first eight bytes of the id's SHA-256, as a big-endian number, modulo N.
    assert_eq!(
        [ids("0/3", "a"), ids("1/3", "b"), ids("2/3", "c")],
        ["00668899", "11223344", "5577"]
    );
}

#[test]
fn a_shard_with_no_task_succeeds() {
    let project = Project::local(&numbered(10));
    assert_eq!(run_shard(&project, "5/1000", "empty").exits(0).rewards(), []);
}

#[test]
fn a_run_directory_keeps_to_its_shard() {
    let project = Project::local(&numbered(10));
    run_shard(&project, "0/3", "a").exits(0);
    assert_has!(run_shard(&project, "1/3", "a").exits(2).stderr, "--shard was 0/3, and is now 1/3");
}

#[test]
fn a_malformed_shard_is_refused() {
    let project = Project::local(&numbered(1));
    for shard in ["3/3", "0/0", "1", "a/b"] {
        assert_has!(run_shard(&project, shard, "d").exits(2).stderr, "I from 0 to N - 1");
    }
}
