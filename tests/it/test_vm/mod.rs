//! Tests that need systemd, cgroup v2, AppArmor or Podman. `.ci/vm/check` runs them in its machine.

mod podman;
mod systemd;
mod user_namespaces;

/// Fails the test on any other machine, whose settings and containers it must not touch.
fn require_test_vm() {
    let name = std::fs::read_to_string("/etc/hostname").unwrap_or_default();
    assert_eq!(name.trim(), "test-vm", "run this test with .ci/vm/check, or pass --skip test_vm::");
}
