//! What `doctor` says when user namespaces are forbidden. These tests change the machine's
//! settings, so they need root and must run alone.

use crate::setup::doctor::finding;
use crate::support::account::Account;
use crate::support::*;
use std::fs;
use std::process::Command;

fn shell(script: &str) -> String {
    super::require_test_vm();
    let ran = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(ran.status.success(), "{script}: {}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap()
}

/// Runs `doctor` as an ordinary user between two scripts, and returns its finding for `native`.
fn diagnose(project: &Project, forbid: &str, allow: &str) -> Value {
    shell(forbid);
    let arguments = ["doctor", "--json", "--set", "sandbox.provider=native"];
    let ran = Account::SingleUid.unirun(project, &arguments);
    shell(allow);
    finding(&ran.exits(1), "native", "failed")
}

#[test]
#[ignore = "needs the test machine"]
fn only_the_sysctl_that_forbids_them_is_named() {
    let names = ["kernel.unprivileged_userns_clone", "user.max_user_namespaces"];
    for (name, allowed) in names.into_iter().zip([1, 15000]) {
        let [forbid, allow] = [0, allowed].map(|value| format!("sysctl {name}={value}"));
        let found = diagnose(&Project::empty(), &forbid, &allow).to_string();
        assert_has!(found, format!("{name} is 0"), format!("sudo {allow}"));
        assert_eq!(names.iter().filter(|name| found.contains(*name)).count(), 1, "{found}");
    }
}

/// Debian's kernel lacks Ubuntu's sysctl, so a file stands in for it, and Debian's own forbids.
#[test]
#[ignore = "needs the test machine"]
fn the_apparmor_profile_loads_and_applies_to_unirun_alone() {
    let forbid = "sysctl kernel.unprivileged_userns_clone=0; mount -t tmpfs ubuntu /proc/sys/kernel
                  echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    let allow = "umount /proc/sys/kernel; sysctl kernel.unprivileged_userns_clone=1";
    let project = Project::empty();
    let found = diagnose(&project, forbid, allow);
    let (instruction, profile) = found["advice"].as_str().unwrap().split_once('\n').unwrap();
    assert_has!(instruction, "apparmor_parser -r /etc/apparmor.d/unirun");
    assert_has!(profile, "userns,");
    fs::write("/etc/apparmor.d/unirun", profile).unwrap();
    shell("apparmor_parser -r /etc/apparmor.d/unirun");

    let label_at = |name| {
        let path = project.path(name).display().to_string();
        shell(&format!("install /bin/cat {path}; {path} /proc/self/attr/current"))
    };
    assert_eq!([label_at("unirun"), label_at("other")], ["unirun (unconfined)\n", "unconfined\n"]);
}
