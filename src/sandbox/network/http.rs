//! The HTTP that proxies speak. A sandbox without nftables uses the runner as its proxy.

use anyhow::{Result, ensure};
use hyper::Uri;
use tokio::io::{AsyncRead, AsyncReadExt};

const MAX_HEAD_BYTES: usize = 64 << 10;
const HTTP_PORT: u16 = 80;
const HOP_BY_HOP_HEADERS: [&str; 3] = ["connection:", "proxy-connection:", "proxy-authorization:"];

/// A client's request to a proxy.
#[derive(Debug, PartialEq)]
pub struct ProxyRequest {
    /// A name or an address, as the client wrote it.
    pub host: String,
    /// The server's port.
    pub port: u16,
    /// The head to send to the server, or `None` for `CONNECT`.
    pub forwarded: Option<String>,
}

impl ProxyRequest {
    /// Returns `None` unless the head is a `CONNECT`, or a request for an `http://` URL.
    pub fn parse(head: &str) -> Option<Self> {
        let mut lines = head.lines().filter(|line| !line.is_empty());
        let [method, target, version] = lines.next()?.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let uri: Uri = target.parse().ok()?;
        let host = uri.host()?.into();
        if method == "CONNECT" {
            return Some(Self { host, port: uri.port_u16()?, forwarded: None });
        }
        if uri.scheme_str() != Some("http") {
            return None;
        }
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut forwarded = format!("{method} {}{query} {version}\r\n", uri.path());
        for line in lines {
            let lower_case = line.to_ascii_lowercase();
            if !HOP_BY_HOP_HEADERS.iter().any(|name| lower_case.starts_with(name)) {
                forwarded += &format!("{line}\r\n");
            }
        }
        // The client's next request may be for another host, so it needs a new connection.
        forwarded += "Connection: close\r\n\r\n";
        Some(Self { host, port: uri.port_u16().unwrap_or(HTTP_PORT), forwarded: Some(forwarded) })
    }
}

/// Reads a request's or a response's head, one byte at a time, so that what follows stays unread.
pub(super) async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        ensure!(head.len() < MAX_HEAD_BYTES, "the HTTP head is too long");
        head.push(stream.read_u8().await?);
    }
    Ok(String::from_utf8_lossy(&head).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_request_that_is_not_for_a_proxy_is_rejected() {
        for line in ["GET / HTTP/1.1", "CONNECT a.test HTTP/1.1", "GET ftp://a.test/ HTTP/1.1", ""]
        {
            assert_eq!(ProxyRequest::parse(&format!("{line}\r\n\r\n")), None, "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_server_gets_the_path_and_only_its_own_headers(
            host in "[a-z]{1,9}\\.test",
            port: u16,
            path in "(/[a-z]{0,5}){1,3}(\\?[a-z=]{0,5})?",
        ) {
            let head = format!(
                "GET http://{host}:{port}{path} HTTP/1.1\r\nProxy-Connection: a\r\nB: c\r\n\r\n"
            );
            let forwarded = Some(format!("GET {path} HTTP/1.1\r\nB: c\r\nConnection: close\r\n\r\n"));
            prop_assert_eq!(ProxyRequest::parse(&head), Some(ProxyRequest { host, port, forwarded }));
        }
    }
}
