//! What is particular to the `native` provider: an image's root, its users, and cgroups.

mod cgroups;
mod image_root;
mod ordinary_user;

use crate::support::*;

/// Runs one episode of these steps, and returns the observation of each.
fn observe(provider: Provider, config: Value, steps: Value) -> Vec<String> {
    let project = Project::new(provider, config, &[task("t", steps)]);
    project.run(&[]).exits(0).observations("t")
}

/// Builds and installs a package with a file of another owner, adds a user, and uses both.
const ADMINISTER: &str = "set -e; cd /tmp; mkdir -p p/DEBIAN p/opt
printf 'Package: p\\nVersion: 1\\nArchitecture: all\\nMaintainer: none\\nDescription: p\\n' > p/DEBIAN/control
echo hello > p/opt/greeting; chown daemon:staff p/opt/greeting
dpkg-deb --build p >/dev/null; dpkg -i p.deb >/dev/null
useradd --create-home second; su second -c 'cat /opt/greeting'";

/// Shows that the users of `ADMINISTER` are real, and that a setuid program works.
const USE_SECOND_USER: &str =
    "stat -c %U:%G /opt/greeting; cp /usr/bin/id /opt/id; chmod u+s /opt/id
su second -c 'id -un; /opt/id -un; cat /etc/shadow 2>&1 | grep -c denied'";
const SECOND_USER_SEEN: &str = "daemon:staff\nsecond\nroot\n1";
