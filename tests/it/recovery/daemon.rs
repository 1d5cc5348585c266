//! A Docker daemon of the test's own. It has its own network, mounts and processes, so nothing
//! that is done to it can touch the machine's, and all of it ends with the test.

use crate::support::providers::docker;
use crate::support::*;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

pub struct PrivateDaemon {
    /// The first process of the namespaces, which runs the lines that it is sent.
    shell: Child,
    dir: tempfile::TempDir,
}

impl PrivateDaemon {
    /// It has `IMAGE`, and keeps its data on a disk of this size, in memory. It lists an `nvidia`
    /// runtime, but has no GPU.
    pub fn start(disk_mb: u64) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut command = Command::new("unshare");
        command.args(["--net", "--pid", "--mount-proc", "--kill-child", "bash"]);
        let shell = command.current_dir(&dir).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut daemon = Self { shell: shell.unwrap(), dir };
        // A daemon with no bridge deletes any `docker0` that it sees.
        assert_ne!(
            daemon.ask("readlink /proc/self/ns/net"),
            std::fs::read_link("/proc/self/ns/net").unwrap().to_str().unwrap()
        );
        let driver = docker(&["info", "--format", "{{.Driver}}"]);
        let config = json!({"storage-driver": driver, "bridge": "none", "iptables": false, "ip-forward": false, "ip-masq": false, "exec-opts": ["native.cgroupdriver=cgroupfs"], "cgroup-parent": daemon.cgroup(), "runtimes": {"nvidia": {"path": "/bin/false"}}});
        std::fs::write(daemon.dir.path().join("config.json"), config.to_string()).unwrap();
        let mount = format!(
            "mkdir data && mount -t tmpfs -o size={disk_mb}m data data && mount -t tmpfs run /run && echo mounted"
        );
        assert_eq!(daemon.ask(&mount), "mounted");
        daemon.launch();
        let archive = daemon.dir.path().join("image.tar").display().to_string();
        docker(&["save", "--output", &archive, IMAGE]);
        docker(&["--host", &daemon.host(), "load", "--input", &archive]);
        daemon
    }

    fn cgroup(&self) -> String {
        format!("/unirun-test{}", self.dir.path().file_name().unwrap().display())
    }

    /// All its containers together get only this much, as on a small machine.
    pub fn cap_memory(&self, megabytes: u64) {
        let (root, file) = if Path::new("/sys/fs/cgroup/memory").is_dir() {
            ("/sys/fs/cgroup/memory", "memory.limit_in_bytes")
        } else {
            ("/sys/fs/cgroup", "memory.max")
        };
        let group = format!("{root}{}", self.cgroup());
        std::fs::create_dir_all(&group).unwrap();
        std::fs::write(format!("{group}/{file}"), format!("{megabytes}M")).unwrap();
    }

    /// The value for `DOCKER_HOST`.
    pub fn host(&self) -> String {
        format!("unix://{}/docker.sock", self.dir.path().display())
    }

    /// Runs a line in the daemon's namespaces, and returns the one line that it prints, if any.
    pub fn ask(&mut self, line: &str) -> String {
        writeln!(self.shell.stdin.as_mut().unwrap(), "{{ {line}\n}} >answer; echo $(<answer)")
            .unwrap();
        let answer = BufReader::new(self.shell.stdout.as_mut().unwrap()).lines().next();
        answer.expect("the namespaces have ended").unwrap()
    }

    /// What the client prints; `None` if it fails.
    pub fn client(&self, arguments: &[&str]) -> Option<String> {
        let ran =
            Command::new("docker").args(["--host", &self.host()]).args(arguments).output().unwrap();
        ran.status.success().then(|| String::from_utf8(ran.stdout).unwrap())
    }

    fn launch(&mut self) {
        self.ask(&format!(
            "dockerd --config-file config.json --data-root $PWD/data --host {} </dev/null >>log 2>&1 & daemon=$!",
            self.host()
        ));
        eventually("the daemon answers", || self.client(&["version"]).is_some());
    }

    pub fn restart(&mut self, signal: &str) {
        self.ask(&format!(
            "kill -{signal} $daemon; wait $daemon 2>/dev/null; rm -f /run/docker.pid; cat /proc/mounts >>orphans"
        ));
        self.launch();
    }

    /// The containers, and their mounts and guests, that it still has. A daemon that is killed
    /// loses track of some of its helper processes and mounts, which no client can remove, so the
    /// mounts that one left are not counted.
    pub fn leftovers(&mut self) -> String {
        let look = "touch orphans; grep -vxFf orphans /proc/mounts | grep -oE \" $PWD/data/[^ ]+/(merged|shm) \"; grep -hx guest /proc/[0-9]*/comm 2>/dev/null";
        self.ask(look) + &self.client(&["ps", "--all"]).unwrap().lines().skip(1).collect::<String>()
    }
}

impl Drop for PrivateDaemon {
    fn drop(&mut self) {
        if let Some(mut lines) = self.shell.stdin.take() {
            let _ = writeln!(
                lines,
                "kill $daemon; wait $daemon; rmdir /sys/fs/cgroup{{,/*}}{} 2>/dev/null",
                self.cgroup()
            );
        }
        let _ = self.shell.wait();
    }
}
