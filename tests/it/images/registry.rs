//! Debian's image registry on loopback, with authentication, behind a relay that injects faults.

use crate::support::providers::docker;
use crate::support::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;
use unirun::files::{Entry, Files};
use unirun::internals::to_tar;

const LOGIN: &str = "tester:open-sesame";
/// `LOGIN` as an htpasswd entry.
const PASSWORD_FILE: &str = "tester:$2b$04$qQx6KulPI3t0KAXJb1ubr.HT40iprhzrFScnJ5SWIqFcIhXmvYPGm";
const RATE_LIMIT: &str = r#"{"errors": [{"code": "TOOMANYREQUESTS", "message": "slow down"}]}"#;
const TOKEN: &str = "the-token";
const PARTIAL_BYTES: u64 = 1 << 20;
/// The approximate size of each image.
pub const IMAGE_MB: usize = 10;

#[derive(Default)]
pub struct Faults {
    /// Requests for a manifest get status 429.
    pub is_limited: AtomicBool,
    /// Layers take six seconds to start.
    pub is_slow: AtomicBool,
    /// Downloads wait after `PARTIAL_BYTES`, for as long as this is set.
    pub is_stalled: AtomicBool,
    /// How many more downloads end after `PARTIAL_BYTES`.
    pub interruptions: AtomicUsize,
    /// The login must be exchanged for a bearer token, as on public registries.
    pub uses_tokens: AtomicBool,
    /// The first line of each request.
    pub requests: Mutex<Vec<String>>,
}

pub struct Registry {
    pub address: String,
    pub faults: Arc<Faults>,
    pushed: Mutex<Vec<String>>,
    dir: Project,
    server: Child,
}

impl Registry {
    pub fn start() -> Self {
        let dir = Project::empty();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, socket) = (listener.local_addr().unwrap().to_string(), dir.path("socket"));
        let config = json!({
            "version": 0.1,
            "storage": {"filesystem": {"rootdirectory": dir.path("store")}},
            "http": {"net": "unix", "addr": socket},
            "auth": {"htpasswd": {"realm": "tests", "path": dir.path("passwords")}},
        });
        dir.write("registry.yaml", config.to_string());
        dir.write("passwords", PASSWORD_FILE);
        let docker_config = json!({"auths": {&address: {"auth": BASE64_STANDARD.encode(LOGIN)}}});
        dir.write("client/config.json", docker_config.to_string());

        let tools = std::env::var_os("UNIRUN_TOOLS").expect("UNIRUN_TOOLS is not set");
        let mut server = Command::new(Path::new(&tools).join("registry/usr/bin/docker-registry"));
        server.arg("serve").arg(dir.path("registry.yaml"));
        let server = server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually("the registry listens", || socket.exists());
        let faults = Arc::new(Faults::default());
        let shared = faults.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (socket, faults) = (socket.clone(), shared.clone());
                thread::spawn(move || relay(client, &socket, &faults));
            }
        });
        Self { address, faults, pushed: Mutex::default(), dir, server }
    }

    /// A `DOCKER_CONFIG` directory with credentials for this registry.
    pub fn docker_config(&self) -> PathBuf {
        self.dir.path("client")
    }

    /// Pushes a new BusyBox image, removes it from the daemon, and returns its reference.
    pub fn push(&self, name: &str, architecture: &str) -> String {
        let name = format!("{}/{name}:1", self.address);
        let busybox = std::fs::read("/bin/busybox").unwrap();
        let mut root = Files::from([
            ("name".into(), Entry::file(&*name)),
            ("padding".into(), Entry::file(vec![0; (IMAGE_MB << 20) - busybox.len()])),
            ("bin/busybox".into(), Entry::File { content: busybox, mode: 0o755 }),
        ]);
        for applet in ["sh", "cat"] {
            root.insert(format!("bin/{applet}"), Entry::Link { target: "busybox".into() });
        }
        let layer = to_tar(&root, 0).unwrap();
        let digest = format!("sha256:{}", hex::encode(Sha256::digest(&layer)));
        let config = json!({
            "architecture": architecture, "os": "linux", "config": {},
            "rootfs": {"type": "layers", "diff_ids": [digest]},
        });
        let manifest =
            json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
        let saved = Files::from([
            ("layer.tar".into(), Entry::file(layer)),
            ("config.json".into(), Entry::file(config.to_string())),
            ("manifest.json".into(), Entry::file(manifest.to_string())),
        ]);
        self.dir.write("image.tar", to_tar(&saved, 0).unwrap());
        self.pushed.lock().unwrap().push(name.clone());
        docker(&["load", "--input", self.dir.path("image.tar").to_str().unwrap()]);
        self.client(&["push", &name]);
        docker(&["rmi", &name]);
        name
    }

    pub fn put_blob(&self, repository: &str, digest: &str, blob: Vec<u8>) {
        let started =
            self.send(&format!("POST /v2/{repository}/blobs/uploads/"), "text/plain", b"");
        let location = started.lines().find_map(|line| line.strip_prefix("Location: ")).unwrap();
        self.send(&format!("PUT {location}&digest={digest}"), "application/octet-stream", &blob);
    }

    /// Uploads a manifest or an index as `repository:1`, and returns its reference.
    pub fn put_manifest(&self, repository: &str, manifest: &Value) -> String {
        let media_type = manifest["mediaType"].as_str().unwrap();
        let request = format!("PUT /v2/{repository}/manifests/1");
        self.send(&request, media_type, manifest.to_string().as_bytes());
        format!("{}/{repository}:1", self.address)
    }

    /// Sends a request past the relay, and returns the response.
    fn send(&self, request: &str, content_type: &str, body: &[u8]) -> String {
        let mut server = UnixStream::connect(self.dir.path("socket")).unwrap();
        let head = format!(
            "{request} HTTP/1.0\r\nHost: registry\r\nAuthorization: {}\r\n\
             Content-Type: {content_type}\r\nContent-Length: {}\r\n\r\n",
            basic_login(),
            body.len()
        );
        server.write_all(&[head.as_bytes(), body].concat()).unwrap();
        let response = io::read_to_string(server).unwrap();
        assert!(response.starts_with("HTTP/1.0 20"), "{response}");
        response
    }

    pub fn client(&self, arguments: &[&str]) {
        docker(&[&["--config", self.docker_config().to_str().unwrap()], arguments].concat());
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
        let _ = Command::new("docker").arg("rmi").args(&*self.pushed.lock().unwrap()).output();
    }
}

fn basic_login() -> String {
    format!("Basic {}", BASE64_STANDARD.encode(LOGIN))
}

/// The response to a request that does not have the token.
fn token_exchange(request: &str, client: &TcpStream) -> io::Result<String> {
    if request.starts_with("GET /token") && request.contains(&basic_login()) {
        return Ok(format!("HTTP/1.0 200 OK\r\n\r\n{}", json!({"token": TOKEN})));
    }
    let challenge = format!("Bearer realm=\"http://{}/token\"", client.local_addr()?);
    Ok(format!("HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: {challenge}\r\n\r\nno login"))
}

fn relay(mut client: TcpStream, socket: &Path, faults: &Faults) -> io::Result<()> {
    let mut start = [0; 4096];
    let length = client.read(&mut start)?;
    let request = String::from_utf8_lossy(&start[..length]);
    faults.requests.lock().unwrap().extend(request.lines().next().map(String::from));
    if request.contains("/blobs/") && faults.is_slow.load(SeqCst) {
        thread::sleep(Duration::from_secs(6));
    }
    if request.contains("/manifests/") && faults.is_limited.load(SeqCst) {
        let head = "HTTP/1.1 429 Too Many Requests\r\nContent-Type: application/json";
        return write!(client, "{head}\r\nConnection: close\r\n\r\n{RATE_LIMIT}");
    }
    let mut server = UnixStream::connect(socket)?;
    if request.starts_with("GET ") {
        if faults.uses_tokens.load(SeqCst) && !request.contains(TOKEN) {
            return client.write_all(token_exchange(&request, &client)?.as_bytes());
        }
        // The relay sees only the first request of a connection.
        let request = request.replacen("\r\n", "\r\nConnection: close\r\n", 1);
        server.write_all(request.replace(&format!("Bearer {TOKEN}"), &basic_login()).as_bytes())?;
    } else {
        server.write_all(&start[..length])?;
    }
    let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || io::copy(&mut from_client, &mut to_server));
    if io::copy(&mut (&server).take(PARTIAL_BYTES), &mut client)? == PARTIAL_BYTES {
        eventually("the download may go on", || !faults.is_stalled.load(SeqCst));
        if faults.interruptions.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
            return client.shutdown(Shutdown::Both);
        }
    }
    io::copy(&mut server, &mut client).and(client.shutdown(Shutdown::Both))
}
