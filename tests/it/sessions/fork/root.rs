//! Forks of a sandbox whose whole root is writable.

use super::*;

on_providers!([native_image, docker_writable] {
    a_fork_has_every_change_to_the_root,
    a_fork_of_another_user_has_the_owners,
    a_damaged_root_is_forked_as_it_is,
    a_removed_workspace_stays_removed,
});

fn a_fork_has_every_change_to_the_root(provider: Provider) {
    let (service, _project) = serve(provider, json!({}), &[]);
    let parent = Session::open(&service, "t");
    parent.prints(
        "rm /etc/debian_version; rm -r /etc/apt; mkdir /etc/apt; touch /etc/apt/only
         echo '10.0.0.1 added' >> /etc/hosts; useradd added; chown added /dev/shm",
    );
    let look = "ls /etc/debian_version 2>/dev/null; ls /etc/apt; grep added /etc/hosts; stat -c %U /dev/shm";
    for session in [parent.fork().fork(), parent] {
        assert_eq!(session.prints(look), "only\n10.0.0.1 added\nadded");
    }
}

fn a_fork_of_another_user_has_the_owners(provider: Provider) {
    let (service, _project) =
        serve(provider, json!({"sandbox": {"image": "unirun-test:user"}}), &[]);
    let parent = Session::open(&service, "t");
    parent.prints("echo 41 | tee answer /dev/shm/note; chgrp staff /dev/shm/note; cd");
    let look = "echo $(id -un) $PWD $FROM_IMAGE $(stat -c %U:%G /workspace/answer /dev/shm/note)";
    assert_eq!(parent.fork().prints(look), "worker /home/worker yes worker:worker worker:staff");
}

fn a_damaged_root_is_forked_as_it_is(provider: Provider) {
    let (service, _project) = serve(provider, json!({}), &[]);
    let parent = Session::open(&service, "t");
    let damage = "echo junk > /etc/passwd; rm -f /etc/resolv.conf; mkfifo /etc/resolv.conf
        chown 7:8 /; chmod 0 /";
    parent.shell(&format!("{SOLVE}; {}", provider.only_if_isolated(damage)));
    let fork = parent.fork();
    assert_eq!(fork.prints("stat -c '%a %u:%g' /; cat /etc/passwd; echo ~"), "0 7:8\njunk\n/root");

    fork.shell(&provider.only_if_isolated("rm /bin/bash /bin/sh"));
    for session in [fork.fork(), fork, parent] {
        assert_eq!(session.grade()["reward"], 1.0);
    }
}

fn a_removed_workspace_stays_removed(provider: Provider) {
    let (service, _project) = serve(provider, json!({}), &[]);
    let parent = Session::open(&service, "t");
    parent.prints("cd /; rmdir /workspace; echo 42 > /workspace");
    let fork = parent.fork();
    assert_eq!(fork.prints("cat /workspace"), "42");
    assert_eq!(fork.grade()["reward"], 0.0);
}

#[test]
#[ignore = "needs Docker"]
fn a_fork_has_the_volumes() {
    let config = json!({"sandbox": {"image": "unirun-test:volume"}});
    let (service, _project) = serve(Provider::Docker, config, &[]);
    let parent = Session::open(&service, "t");
    parent.prints("echo before > /data/note");
    let fork = parent.fork();
    parent.prints("echo after >> /data/note");
    assert_eq!([parent, fork].map(|it| it.prints("cat /data/note")), ["before\nafter", "before"]);
}

#[test]
#[ignore = "needs the test images"]
fn files_from_which_no_sandbox_starts_are_refused() {
    let data = tempfile::tempdir().unwrap();
    let mounts = json!([{"source": data.path(), "target": "/above/data"}]);
    let (service, _project) =
        serve(Provider::NativeImage, json!({"sandbox": {"mounts": mounts}}), &[]);
    let parent = Session::open(&service, "t");
    parent.prints(&format!("{SOLVE}; export KEPT=1; mv /above /moved; touch /above"));
    assert_has!(parent.cannot_fork(), "no sandbox starts from the session's files");
    assert_eq!(parent.prints("rm /above; echo $KEPT"), "1");
    assert_eq!(parent.fork().grade()["reward"], 1.0);
}
