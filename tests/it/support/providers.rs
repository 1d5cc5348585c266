use serde_json::{Value, json};
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, Once};

/// Debian with bash and Python. `.ci/setup/20-images` builds it and the other test images.
pub const IMAGE: &str = "unirun-test:base";

#[derive(Clone, Copy, PartialEq)]
pub enum Provider {
    Local,
    Native,
    NativeImage,
    Docker,
    DockerWritable,
    Kubernetes,
    KubernetesWritable,
}

impl Provider {
    pub fn sandbox(self) -> Value {
        self.require();
        let docker = json!({"provider": "docker", "image": IMAGE, "sandbox_kwargs": {"pull_policy": "never"}});
        // The single node can't fit the default requests of all concurrent tests.
        let options = json!({"pull_policy": "never", "requests": {"cpu": "10m", "memory": "32Mi"}});
        let kubernetes =
            json!({"provider": "kubernetes", "image": IMAGE, "sandbox_kwargs": options});
        match self {
            Provider::Local => json!({"provider": "local"}),
            Provider::Native => json!({"provider": "native"}),
            Provider::NativeImage => super::with(docker, json!({"provider": "native"})),
            Provider::Docker => docker,
            Provider::DockerWritable => super::with(docker, json!({"read_only": false})),
            Provider::Kubernetes => kubernetes,
            Provider::KubernetesWritable => super::with(kubernetes, json!({"read_only": false})),
        }
    }

    /// Fails the test if this machine can't run the provider.
    pub fn require(self) {
        static HAS_USER_NAMESPACES: LazyLock<bool> = LazyLock::new(|| {
            let probe = Command::new("unshare").args(["-Urmpf", "--mount-proc", "true"]).output();
            probe.is_ok_and(|output| output.status.success())
        });
        assert!(
            !matches!(self, Provider::Native | Provider::NativeImage) || *HAS_USER_NAMESPACES,
            "this test needs user namespaces, but `unshare -Urmpf --mount-proc true` failed; \
             check the sysctls user.max_user_namespaces and \
             kernel.apparmor_restrict_unprivileged_userns"
        );
        if self == Provider::NativeImage {
            static IMPORT: Once = Once::new();
            let names = ["base", "user", "shipped", "volume", "busybox"];
            IMPORT.call_once(|| import_from_docker(&names.map(|tag| format!("unirun-test:{tag}"))));
        }
    }

    /// Wraps a command so that it runs only if its PID and mount namespaces are not the host's.
    pub fn only_if_isolated(self, destructive: &str) -> String {
        assert!(self != Provider::Local);
        let differs = |kind| {
            let ours = std::fs::read_link(format!("/proc/self/ns/{kind}")).unwrap();
            format!("readlink /proc/self/ns/{kind} | grep -qvF '{}'", ours.display())
        };
        format!(
            "if {} && {} && grep -q guest /proc/1/cmdline; then {destructive}\nelse echo NOT ISOLATED; fi",
            differs("pid"),
            differs("mnt")
        )
    }
}

fn tools() -> PathBuf {
    std::env::var_os("UNIRUN_TOOLS").unwrap_or("/nonexistent".into()).into()
}

/// The binary under test. CI copies it to where an ordinary user can run it.
pub fn binary() -> PathBuf {
    std::env::var_os("UNIRUN").unwrap_or(env!("CARGO_BIN_EXE_unirun").into()).into()
}

/// The image store of `Provider::NativeImage`, which all tests share.
pub fn image_store() -> PathBuf {
    tools().join("image-store")
}

/// Copies images from Docker to `image_store`, unless an earlier test has.
pub fn import_from_docker(names: &[impl AsRef<str>]) {
    let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
    let ids = docker(&[&["image", "inspect", "--format", "{{.Id}}"], &names[..]].concat());
    let lock = File::create(tools().join("image-store.lock")).unwrap();
    lock.lock().unwrap();
    let done = image_store().join(format!("imported-{}", unirun::internals::digest(ids)));
    if !done.exists() {
        let archive = tempfile::NamedTempFile::new().unwrap();
        docker(&[&["save", "--output", archive.path().to_str().unwrap()], &names[..]].concat());
        let mut import = Command::new(binary());
        import.args(["images", "import"]).arg(archive.path());
        output_of(import.env("UNIRUN_IMAGE_STORE", image_store()));
        File::create(done).unwrap();
    }
}

/// Runs the Docker client, and returns what it prints.
pub fn docker(arguments: &[&str]) -> String {
    output_of(Command::new("docker").args(arguments))
}

/// Where `.ci/setup/90-cluster` keeps the test cluster.
pub fn cluster() -> PathBuf {
    tools().join("cluster")
}

pub fn kubeconfig() -> PathBuf {
    cluster().join("cluster-state/kubeconfig")
}

/// Runs kubectl on the test cluster, and returns what it prints.
pub fn kubectl(arguments: &[&str]) -> String {
    let path = format!("{}/tools/bin:{}", cluster().display(), std::env::var("PATH").unwrap());
    output_of(
        Command::new("kubectl").env("PATH", path).env("KUBECONFIG", kubeconfig()).args(arguments),
    )
}

/// Lists objects in all namespaces. `kinds` uses kubectl's syntax.
pub fn kubernetes_objects(kinds: &str) -> Vec<Value> {
    let mut list: Value = serde_json::from_str(&kubectl(&["get", kinds, "-A", "-ojson"])).unwrap();
    serde_json::from_value(list["items"].take()).unwrap()
}

fn output_of(command: &mut Command) -> String {
    let ran = command.output().unwrap();
    assert!(ran.status.success(), "{command:?}: {}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap().trim().into()
}
