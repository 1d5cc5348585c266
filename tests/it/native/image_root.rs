//! An image behaves on `native` as it does on Docker.

use super::{ADMINISTER, SECOND_USER_SEEN, USE_SECOND_USER, observe};
use crate::support::project::{printed, read_json};
use crate::support::*;

on_providers!([native_image, docker_writable] {
    root_can_install_packages_and_add_users,
    root_has_dockers_capabilities_and_no_more,
    commands_run_with_the_images_user_and_variables,
    an_image_needs_no_bash_libc_or_etc,
    changes_to_the_root_end_with_the_episode,
    programs_that_need_memory_files_or_32_bit_calls_run,
    read_only_leaves_the_images_workspace_writable,
});

fn root_can_install_packages_and_add_users(provider: Provider) {
    let seen = observe(provider, json!({}), json!([format!("({ADMINISTER})"), USE_SECOND_USER]));
    assert_eq!(seen, [printed("hello"), printed(SECOND_USER_SEEN)]);
}

fn root_has_dockers_capabilities_and_no_more(provider: Provider) {
    let attempts = "mount -t tmpfs none /mnt && echo mounted; hostname other && echo renamed
        echo 1 > /proc/sys/kernel/shmmni && echo tuned
        for file in /sys/fs/cgroup/{,pids/}pids.max; do [ -e $file ] && echo max > $file && echo raised; done";
    let steps = json!([
        "grep -E 'CapEff|CapBnd' /proc/self/status | cut -f2; id -u; hostname; stat -c '%a %u' / /tmp /etc",
        provider.only_if_isolated(&format!("{{ {attempts}; }} 2>/dev/null; echo tried")),
    ]);
    let seen = observe(provider, json!({}), steps);
    let capabilities = "00000000a80425fb\n".repeat(2);
    assert_eq!(seen[0], printed(&format!("{capabilities}0\nsandbox\n755 0\n1777 0\n755 0")));
    assert_eq!(seen[1], printed("tried"));
}

fn commands_run_with_the_images_user_and_variables(provider: Provider) {
    let config = json!({"sandbox": {"image": "unirun-test:user"}});
    let look = "id -u; id -Gn; echo $FROM_IMAGE $HOME; cat ~/.note; touch /x 2>&1 | grep -c denied";
    let seen = observe(provider, config, json!([look]));
    assert_eq!(seen, [printed("1234\nworker staff\nyes /home/worker\nmine\n1")]);
}

fn an_image_needs_no_bash_libc_or_etc(provider: Provider) {
    let config = json!({"sandbox": {"image": "unirun-test:busybox"}});
    let project = Project::new(provider, config, &[task("t", json!(["echo 42 > answer"]))]);
    assert_eq!(project.run(&[]).exits(0).rewards(), [Some(1.0)]);
}

fn changes_to_the_root_end_with_the_episode(provider: Provider) {
    let steps = json!([
        "ls /usr/bin/curl /etc/passwd /added 2>/dev/null; grep -c added /etc/hosts",
        "rm /usr/bin/curl; touch /added; echo added >> /etc/hosts; echo 42 > answer"
    ]);
    let rows = [task("first", steps.clone()), task("second", steps)];
    let project = Project::new(provider, json!({"run": {"concurrency": 1}}), &rows);
    let ran = project.run(&[]).exits(0);
    assert_has!(ran.observations("second")[0], "[stdout]\n/etc/passwd\n/usr/bin/curl\n0");
    assert_eq!(ran.rewards(), [Some(1.0); 2]);
}

fn programs_that_need_memory_files_or_32_bit_calls_run(provider: Provider) {
    let memory_file = "python3 -c 'import os; print(os.write(os.memfd_create(\"m\"), b\"abc\"))'";
    assert_eq!(observe(provider, json!({}), json!([memory_file])), [printed("3")]);
    if cfg!(target_arch = "x86_64") {
        // `getpid` through the 32-bit entry point: mov eax, 20; int 0x80; ret.
        let call_32 = "python3 -c 'import ctypes as c, mmap, os
code = mmap.mmap(-1, 4096, prot=7); code.write(bytes.fromhex(\"b814000000cd80c3\"))
print(c.CFUNCTYPE(c.c_int)(c.addressof(c.c_char.from_buffer(code)))() == os.getpid())'";
        assert_eq!(observe(provider, json!({}), json!([call_32])), [printed("True")]);
    }
}

fn read_only_leaves_the_images_workspace_writable(provider: Provider) {
    let sandbox = json!({"image": "unirun-test:shipped", "read_only": true});
    let steps = json!([
        "touch /x /etc/x 2>&1 | grep -c Read-only; cat removed; rm removed; echo 42 > answer"
    ]);
    let rows = [task("first", steps.clone()), task("second", steps)];
    let config = json!({"sandbox": sandbox, "run": {"concurrency": 1}});
    let project = Project::new(provider, config, &rows);
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.observations("second"), [printed("2\nshipped")]);
    assert_eq!(ran.rewards(), [Some(1.0); 2]);
}

#[test]
#[ignore = "needs the test images"]
fn without_docker_an_image_runs_on_native_and_the_run_says_how() {
    let steps = json!(["awk '{print ($2 != 0)}' /proc/self/uid_map; echo 42 > answer"]);
    let config = json!({"sandbox": {"provider": []}});
    let project = Project::new(Provider::NativeImage, config, &[task("t", steps)]);
    let model = Model::obedient();
    let mut runner = project.run_command(Some(&model), &[]);
    runner.env("DOCKER_HOST", format!("unix://{}", project.path("missing").display()));
    let ran = project.ran(runner.output().unwrap()).exits(0);
    assert_eq!((ran.observations("t"), ran.reward("t")), (vec![printed("1")], Some(1.0)));
    assert_has!(ran.stderr, "sandbox provider: native, identity: root, limits: cgroup v");
    let manifest = read_json(&ran.out.join("run.json"));
    assert_eq!(manifest["provider_details"]["identity"], "root");
    assert_has!(manifest["image_digests"][IMAGE], "sha256:");
}

#[test]
fn an_image_that_is_not_in_the_store_is_an_error_and_never_the_hosts_programs() {
    let sandbox = json!({"image": "absent:1", "sandbox_kwargs": {"pull_policy": "never"}});
    let rows = [task("t", json!(["echo 42 > answer"]))];
    let project = Project::new(Provider::Native, json!({"sandbox": sandbox}), &rows);
    let ran = project.run(&[]);
    assert_eq!(ran.rewards(), [None]);
    assert_has!(ran.result("t")["error"], "absent:1", "unirun images import");
}

#[test]
#[ignore = "needs the test images"]
fn a_mount_does_not_show_the_image_store() {
    let store = providers::image_store();
    let mounts = json!([{"source": store, "target": "/shown"}]);
    let config = json!({"sandbox": {"mounts": mounts}});
    let seen = observe(Provider::NativeImage, config, json!(["ls -A /shown | wc -l"]));
    assert_eq!(seen, [printed("0")]);
}
