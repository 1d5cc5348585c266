//! Explains why this user can't create user namespaces, and how to allow them.

use super::launch::check_namespaces;
use anyhow::{Result, bail};
use std::fs;
use std::path::Path;

const APPARMOR: &str = "kernel.apparmor_restrict_unprivileged_userns";
const MAX_COUNT: &str = "user.max_user_namespaces";
/// Each sysctl, the value that forbids user namespaces, and one that allows them.
const RESTRICTIONS: [(&str, &str, &str); 3] = [
    ("kernel.unprivileged_userns_clone", "0", "1"),
    (MAX_COUNT, "0", "15000"),
    (APPARMOR, "1", "0"),
];
const PROFILE_PATH: &str = "/etc/apparmor.d/unirun";

fn sysctl(name: &str) -> Option<String> {
    let value = fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/")));
    Some(value.ok()?.trim().into())
}

fn active_restrictions() -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    RESTRICTIONS.into_iter().filter(|(name, value, _)| sysctl(name).as_deref() == Some(value))
}

/// Fails with the cause if this user can't create user namespaces.
pub fn check() -> Result<()> {
    let Err(error) = check_namespaces() else { return Ok(()) };
    let set: Vec<_> =
        active_restrictions().map(|(name, value, _)| format!("{name} is {value}")).collect();
    let is_at_limit =
        error.downcast_ref().and_then(std::io::Error::raw_os_error) == Some(libc::ENOSPC);
    let cause = if !set.is_empty() {
        format!("the sysctl {}; `unirun doctor` shows how to allow them", set.join(", and "))
    } else if is_at_limit {
        format!("the limit in the sysctl {MAX_COUNT} is reached")
    } else {
        format!("{error:#}; a container's seccomp filter or a security module may forbid them")
    };
    bail!("this user can't create user namespaces: {cause}")
}

/// How to lift the restrictions, if a sysctl is why `check` fails.
pub fn advice() -> Option<String> {
    check_namespaces().err()?;
    let program = std::env::current_exe().ok()?;
    let step = |(name, _, allowed)| match name {
        APPARMOR => format!(
            "To allow them for unirun alone, save this profile as {PROFILE_PATH}, and run \
             `sudo apparmor_parser -r {PROFILE_PATH}`:\n{}",
            apparmor_profile(&program)
        ),
        _ => format!("Run `sudo sysctl {name}={allowed}`, and keep that in /etc/sysctl.d."),
    };
    let steps: Vec<_> = active_restrictions().map(step).collect();
    (!steps.is_empty()).then(|| steps.join("\n"))
}

/// A profile that grants user namespaces to this program, and restricts nothing.
fn apparmor_profile(program: &Path) -> String {
    let mut pattern = String::new();
    for character in program.display().to_string().chars() {
        if r#"\"*?[]{}^,@"#.contains(character) {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    format!("abi <abi/4.0>,\nprofile unirun \"{pattern}\" flags=(unconfined) {{\n  userns,\n}}")
}
