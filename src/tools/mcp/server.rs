//! How to reach an MCP server.

use reqwest::Url;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fmt;

/// One MCP server of a task.
#[derive(Debug, Clone)]
pub struct McpServer {
    /// ASCII letters, digits, `_` and `-`.
    pub name: String,
    /// How to reach it.
    pub transport: McpTransport,
}

/// How an agent reaches an MCP server.
#[derive(Debug, Clone)]
pub enum McpTransport {
    /// The agent starts the server in the sandbox, and uses its standard input and output.
    Stdio {
        /// The program.
        command: String,
        /// Its arguments.
        args: Vec<String>,
    },
    /// Streamable HTTP.
    Http(McpEndpoint),
    /// The older HTTP transport, in which replies arrive as server-sent events of one request.
    Sse(McpEndpoint),
}

/// The address of an MCP server.
#[derive(Debug, Clone)]
pub struct McpEndpoint {
    /// An HTTP or HTTPS URL, as seen from the sandbox.
    pub url: Url,
    /// The headers of every request. They may hold secrets.
    pub headers: HeaderMap,
}

impl McpServer {
    /// The server's address, unless it is a command.
    pub fn endpoint(&self) -> Option<&McpEndpoint> {
        match &self.transport {
            McpTransport::Stdio { .. } => None,
            McpTransport::Http(endpoint) | McpTransport::Sse(endpoint) => Some(endpoint),
        }
    }

    /// Returns the server's entry in the `mcpServers` object that many agents read.
    pub fn to_json(&self) -> Value {
        let (kind, endpoint) = match &self.transport {
            McpTransport::Stdio { command, args } => {
                return json!({"type": "stdio", "command": command, "args": args});
            }
            McpTransport::Http(endpoint) => ("http", endpoint),
            McpTransport::Sse(endpoint) => ("sse", endpoint),
        };
        json!({"type": kind, "url": endpoint.url.as_str(), "headers": endpoint.header_texts()})
    }
}

impl McpEndpoint {
    pub(crate) fn header_texts(&self) -> BTreeMap<String, String> {
        let headers = self.headers.iter().map(|(name, value)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
        });
        headers.collect()
    }
}

/// The name, the transport and the address, with no header.
impl fmt::Display for McpServer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (transport, address) = match &self.transport {
            McpTransport::Stdio { command, args } => {
                let words = std::iter::once(command).chain(args).map(String::as_str);
                ("stdio", shlex::try_join(words).unwrap_or_default())
            }
            McpTransport::Http(endpoint) => ("streamable HTTP", endpoint.url.to_string()),
            McpTransport::Sse(endpoint) => ("SSE", endpoint.url.to_string()),
        };
        write!(out, "{} ({transport}): {address}", self.name)
    }
}
