//! Nothing that a model does in its sandbox turns a fork into an episode error.

use super::*;

on_providers!([native, docker_writable] {
    a_huge_sparse_file_is_refused,
});

#[test]
fn odd_variables_and_traps_are_no_problem() {
    let (service, _project) = serve(Provider::Native, json!({}), &[]);
    let parent = Session::open(&service, "t");
    parent.prints(
        r#"export ODD=$'a\nb\xff\'"$(exit)`exit` \\' EMPTY= LONG=$(printf %100000s); declare -rx FIXED=1
        mkdir "it's here"; ln -s "it's here" link; cd link
        shopt -s extglob
        pick() { case $1 in +(a)) echo many;; esac; }; export -f pick
        export() { echo replaced; }; printf() { echo replaced; }"#,
    );
    let look = "pwd; env | grep -av '^_=' | sort | cksum; bash -O extglob -c 'pick aa'";
    let before = parent.prints(look);
    parent.shell(
        "trap 'echo noise >&2' DEBUG CHLD; set -x; while :; do echo noise; sleep 0.01; done &",
    );
    for session in [parent.fork().fork(), parent] {
        assert_eq!(session.prints(look), before);
    }
}

#[test]
fn a_shell_that_has_exited_or_lost_its_directory_is_forked() {
    let (service, _project) = serve(Provider::Native, json!({}), &[]);
    for (command, seen) in [
        ("cd /tmp; export KEPT=1", "/tmp 1"),
        ("export KEPT=1; mkdir gone; cd gone; rmdir ../gone", "/workspace 1"),
        ("export KEPT=1; mkdir old; cd old; mv ../old ../new", "/workspace/new 1"),
        ("export KEPT=1; exit", "/workspace"),
    ] {
        let parent = Session::open(&service, "t");
        parent.shell(command);
        assert_eq!(parent.fork().prints("echo $PWD $KEPT"), seen);
    }
}

#[test]
fn a_shell_that_does_not_answer_is_ended() {
    let (service, _project) = serve(Provider::Native, json!({}), &[]);
    let parent = Session::open(&service, "t");
    // The shell runs `set` after each command, when it has already reported the exit code.
    parent.shell(&format!("{SOLVE}; set() {{ sleep 600; }}"));
    assert_has!(parent.cannot_fork(), "the shell did not report its variables");
    assert_eq!(parent.fork().grade()["reward"], 1.0);
}

#[test]
fn huge_variables_are_refused_and_kept() {
    let (service, _project) = serve(Provider::Native, json!({}), &[]);
    let parent = Session::open(&service, "t");
    parent.prints("printf -v HUGE %3000000s; export HUGE");
    assert_has!(parent.cannot_fork(), "variables and functions exceed 1 MB");
    assert_eq!(parent.prints("echo ${#HUGE}; unset HUGE"), "3000000");
    assert_eq!(parent.fork().prints("pwd"), "/workspace");
}

#[test]
fn a_path_that_is_too_long_to_copy_is_refused() {
    let (service, _project) = serve(Provider::Native, json!({}), &[]);
    let parent = Session::open(&service, "t");
    let nest = "for _ in {1..30}; do mkdir $name; cd $name; done";
    parent.prints(&format!(
        "{SOLVE}; export name=$(printf %0200d); (cd /tmp; {nest}; chmod 0 /tmp/$name)"
    ));
    assert_has!(parent.cannot_fork(), "/tmp has too many files, or a path that is too long");
    assert_eq!(parent.prints("stat -c %a /tmp/$name"), "0");
    assert_eq!(parent.grade()["reward"], 1.0);
}

fn a_huge_sparse_file_is_refused(provider: Provider) {
    let (service, _project) = serve(provider, json!({"sandbox": {"storage_mb": 64}}), &[]);
    let parent = Session::open(&service, "t");
    parent.prints(&format!("{SOLVE}; export KEPT=1; truncate -s 1G /tmp/sparse"));
    assert_has!(parent.cannot_fork(), "64 MB");
    assert_eq!(parent.prints("rm /tmp/sparse; echo $KEPT"), "1");
    assert_eq!(parent.fork().grade()["reward"], 1.0);
}
