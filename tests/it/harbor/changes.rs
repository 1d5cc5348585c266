//! What the reports say about a Harbor episode: the agent's changes, and the failed tests.

use super::*;
use std::fs;

on_providers!([docker, native_image] {
    changes_in_the_workspace_are_stored_without_those_of_the_setup,
    files_that_can_not_be_read_leave_the_reward_alone,
});

mod of_the_root {
    use super::*;

    on_providers!([native_image] {
        the_images_files_are_compared_with_their_earlier_content,
        each_step_has_its_own_changes_and_transcript,
        the_cause_names_the_failed_tests,
    });
}

mod of_the_workspace {
    use super::*;

    on_providers!([docker] { too_many_files_are_not_listed_and_leave_the_reward_alone });
}

const APP: &str = "[environment]\nworkdir = '/app'";

/// Runs a task that the commands must solve, and returns its listing and its diff.
fn changes(provider: Provider, commands: &[&str], files: &[(&str, &str)]) -> [String; 2] {
    let suite = Suite::on(provider, json!({}));
    let ran = suite.add("t", APP, commands, files).run_offline().exits(0);
    assert_rewards(&ran, &[("t", 1.0)]);
    let artifacts = ran.episode("t").join("artifacts");
    ["changes.txt", "submission.diff"]
        .map(|name| fs::read_to_string(artifacts.join(name)).unwrap_or_default())
}

fn changes_in_the_workspace_are_stored_without_those_of_the_setup(provider: Provider) {
    let files = ["same", "edited", "gone"].map(|name| format!("environment/{name}"));
    let files: Vec<_> = files.iter().map(|name| (&**name, "old\n")).collect();
    let [listing, diff] =
        changes(provider, &[SOLVE, "echo new >> edited; rm gone; touch /logs/agent/x"], &files);
    let lines: Vec<_> = listing.lines().skip(1).collect();
    assert_eq!(lines, ["added    /app/answer", "modified /app/edited", "deleted  /app/gone"]);
    assert_has!(diff, "+++ b/app/answer\n@@ -0,0 +1 @@\n+42\n", "+++ b/app/edited\n old\n new\n");
}

fn files_that_can_not_be_read_leave_the_reward_alone(provider: Provider) {
    let odd = "mkfifo pipe; ln -s pipe to-pipe; ln -s /dev/zero zero; ln -s loop loop; \
               truncate -s 1G sparse; touch \"$(printf 'a\\nb\\377')\"";
    let [listing, diff] = changes(provider, &[SOLVE, odd], &[]);
    assert_has!(listing, "added    /app/zero\n", "added    /app/a\\nb\u{fffd}\n");
    assert_has!(diff, "Files /dev/null and b/app/sparse differ\n");
}

fn too_many_files_are_not_listed_and_leave_the_reward_alone(provider: Provider) {
    let many = "seq -f %0250g 4500 | xargs touch";
    let [listing, _] = changes(provider, &[SOLVE, many], &[]);
    assert_has!(listing, "The changes are not listed", "too many files");
}

fn the_images_files_are_compared_with_their_earlier_content(provider: Provider) {
    let edit = "echo /bin/new >> /etc/shells; rm /etc/debian_version; touch /usr/lib/new; \
                rm -r /etc/skel; mkdir /etc/skel";
    let [listing, diff] = changes(provider, &[SOLVE, edit], &[]);
    let expected = "5 paths changed\nadded    /app/answer\ndeleted  /etc/debian_version\n\
                    modified /etc/shells\nmodified /etc/skel\nadded    /usr/lib/new\n";
    assert_eq!(listing, expected);
    assert_has!(diff, "--- a/etc/debian_version\n+++ /dev/null\n@@ -1 +0,0 @@\n-1");
    assert_has!(diff, "+++ b/etc/shells\n", "\n /usr/bin/dash\n", "\n+/bin/new\n");
    assert!(!diff.contains("usr/lib/new"), "{diff}");
}

fn each_step_has_its_own_changes_and_transcript(provider: Provider) {
    let suite = Suite::on(provider, json!({}));
    steps::add_steps(&suite, APP, &[("a", "", &["touch a"]), ("b", "", &["touch c"])], &[]);
    suite.run_offline().exits(0);
    assert_has!(
        suite.0.unirun(&["show", "out", "t"]).exits(0).stdout,
        "[step 1: a]\n  reward 1; finished, after 2 turns\n\n[user]\n  [\"touch a\"]",
        "[step 2: b]\n  reward 0; finished, after 2 turns\n\n[user]\n  [\"touch c\"]",
        "[step b: changes.txt]\n  1 path changed\n  added    /app/c\n",
        "step b: the tests did not pass"
    );
}

fn the_cause_names_the_failed_tests(provider: Provider) {
    let script = "test -e answer && echo 1 > /logs/verifier/reward.txt && exit\n\
                  echo 'FAILED ../tests/test_outputs.py::test_sum - assert 1 == 2'; seq 2000\n\
                  echo 0 > /logs/verifier/reward.txt";
    let suite = Suite::on(provider, json!({}));
    let ran = suite.add_tested("t", &[], script).run_offline().exits(0);
    assert_eq!(
        ran.result("t")["info"]["failed_tests"],
        json!(["../tests/test_outputs.py::test_sum"])
    );
    assert_has!(
        fs::read_to_string(suite.0.path("out/summary.md")).unwrap(),
        "| failed: test_sum |"
    );
}
