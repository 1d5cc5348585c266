//! Forks of forks, and what forks do and do not share with other sandboxes.

use super::*;

on_providers!([native, native_image] {
    forks_of_forks_outlive_their_ancestors,
    the_grader_and_later_sessions_see_nothing_of_a_fork,
    a_fork_ends_background_processes_and_terminals,
    a_fork_has_the_network_and_its_log,
});

fn forks_of_forks_outlive_their_ancestors(provider: Provider) {
    let (service, _project) = serve(provider, json!({}), &[]);
    let mut session = Session::open(&service, "t");
    for depth in 1..=3 {
        session.prints(&format!("rm -f at-*; touch at-{depth}; export SEEN=${{SEEN}}{depth}"));
        // The second fork comes before the first has a shell.
        let fork = session.fork().fork();
        session.delete().has_status(204);
        session = fork;
    }
    assert_eq!(session.prints("echo * $SEEN"), "at-3 123");
    session.shell(SOLVE);
    assert_eq!(session.grade()["reward"], 1.0);
}

fn the_grader_and_later_sessions_see_nothing_of_a_fork(provider: Provider) {
    let (service, _project) = serve(provider, json!({}), &[]);
    let find = "ls /tmp/planted ~/planted /dev/shm/planted 2>/dev/null; printenv PLANTED";
    let script = GRADER.replace("case", &format!("[ -z \"$({find})\" ] || exit 1\ncase"));
    let parent = Session::open(&service, with(row(), json!({"grader": grader(&script)})));
    parent.prints(&format!("{SOLVE}; touch {{/tmp,~,/dev/shm}}/planted; export PLANTED=1; cd /"));
    for session in [parent.fork(), parent.fork(), parent] {
        assert_eq!(session.grade()["reward"], 1.0);
    }
    let later = Session::open(&service, "t");
    assert_eq!(later.prints(&format!("{find}; pwd")), "/workspace");
}

fn a_fork_ends_background_processes_and_terminals(provider: Provider) {
    let (service, _project) =
        serve(provider, json!({"agent": {"tools": ["shell", "terminal"]}}), &[]);
    let (parent, marker) = (Session::open(&service, "t"), marker());
    parent.shell(&format!("sleep {marker} &"));
    parent.call("terminal", json!({"keystrokes": format!("sleep {marker}\n"), "duration": 0}));
    eventually("both sleep", || sleepers(&marker) == 2);
    let fork = parent.fork();
    assert_eq!(sleepers(&marker), 0);
    for session in [parent, fork] {
        let typed = json!({"keystrokes": "echo $((6 * 7))!\n", "until": "42!", "duration": 60});
        assert_has!(session.call("terminal", typed)["observation"], "42!");
    }
}

fn a_fork_has_the_network_and_its_log(provider: Provider) {
    let config =
        json!({"sandbox": {"network": {"allow": ["listed.test"]}}, "grading_network": false});
    let (service, _project) = serve(provider, config, &[]);
    let parent = Session::open(&service, "t");
    // The runner refuses these names without looking them up.
    parent.shell("getent hosts before.test");
    let fork = parent.fork();
    for (session, name) in [(parent, "in-parent.test"), (fork, "in-fork.test")] {
        session.shell(&format!("getent hosts {name}"));
        assert_eq!(session.grade()["info"]["network"]["refused"], json!(["before.test", name]));
    }
}

#[test]
#[ignore = "needs Docker"]
fn a_fork_has_the_network_on_docker() {
    a_fork_has_the_network_and_its_log(Provider::DockerWritable);
}
