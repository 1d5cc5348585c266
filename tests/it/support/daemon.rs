//! A relay in front of the Docker daemon, which can delay or fail requests.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;

/// Listens at `socket`, and returns the value for `DOCKER_HOST`. `allow` receives the first line of
/// each request, and may block. If it returns false, the request fails with status 500.
pub fn relay(socket: &Path, allow: impl Fn(&str) -> bool + Send + Sync + 'static) -> String {
    let (listener, allow) = (UnixListener::bind(socket).unwrap(), Arc::new(allow));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let allow = allow.clone();
            thread::spawn(move || serve(client, &*allow));
        }
    });
    format!("unix://{}", socket.display())
}

fn serve(mut client: UnixStream, allow: &dyn Fn(&str) -> bool) -> std::io::Result<()> {
    let mut daemon = UnixStream::connect("/var/run/docker.sock")?;
    let (mut from_daemon, mut to_client) = (daemon.try_clone()?, client.try_clone()?);
    thread::spawn(move || {
        std::io::copy(&mut from_daemon, &mut to_client).and(to_client.shutdown(Shutdown::Both))
    });
    let mut buffer = [0; 1 << 16];
    while let Ok(count @ 1..) = client.read(&mut buffer) {
        let text = String::from_utf8_lossy(&buffer[..count]);
        let request = text.lines().next().filter(|line| line.ends_with(" HTTP/1.1"));
        if request.is_none_or(allow) {
            daemon.write_all(&buffer[..count])?;
        } else {
            client.write_all(
                b"HTTP/1.1 500 Busy\r\nConnection: close\r\nContent-Length: 0\r\n\r\n",
            )?;
            break;
        }
    }
    daemon.shutdown(Shutdown::Both)
}
