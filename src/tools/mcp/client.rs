//! The connection to one MCP server, for one episode.

use super::http::{self, Forwarder};
use super::server::{McpEndpoint, McpServer, McpTransport};
use super::sse::SseTransport;
use super::transport::Bounded;
use crate::base::outcome::{ErrorKind, Failure};
use crate::base::text;
use crate::base::typed::Mapping;
use crate::sandbox::{Process, ProcessOutput, ProcessSpec, Sandbox};
use crate::tools::schema::MAX_TOOLS;
use crate::tools::traits::ToolContext;
use anyhow::{Context, Result, anyhow, ensure};
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientCapabilities, ClientConfig, Implementation,
    PaginatedRequestParams, ProtocolVersion, Tool,
};
use rmcp::service::{RunningService, serve_client};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, Transport};
use rmcp::{RoleClient, ServiceError};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

/// How long a server may take to start and list its tools.
pub const SERVER_START_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// How long a command may take to exit once its input is closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
const STDERR_BYTES: usize = 2000;
const MAX_ERROR_CHARS: usize = 1000;
const MAX_LISTING_BYTES: usize = 16 << 20;

type Service = RunningService<RoleClient, ClientConfig>;

/// A connection, and what carries it.
struct Session {
    service: Service,
    process: Option<Process>,
    _forwarder: Option<Forwarder>,
}

pub struct Client {
    pub server: McpServer,
    session: Mutex<Session>,
}

/// Connects to all servers at once, and returns each one's client and tools. The agent has not acted
/// yet, so a server that fails makes the episode an error.
pub async fn connect_all(
    servers: &[McpServer],
    context: ToolContext<'_>,
) -> Result<Vec<(Arc<Client>, Vec<Tool>)>, Failure> {
    let deadline = Instant::now() + SERVER_START_TIMEOUT.min(context.time_limit);
    let connect = async |server: &McpServer| {
        let sandbox = context.require_sandbox()?;
        let started = match &server.transport {
            McpTransport::Stdio { command, args } => {
                let argv = std::iter::once(command).chain(args).cloned().collect();
                start_command(argv, sandbox, deadline).await
            }
            _ => wait_for_listener(server, sandbox, deadline).await,
        };
        sandbox.ensure_alive()?;
        let (session, tools) = started.map_err(|error| {
            let cause = text::excerpt(&format!("{error:#}"), MAX_ERROR_CHARS);
            let problem = format!("the MCP server `{}` did not start: {cause}", server.name);
            Failure::of(ErrorKind::Sandbox, problem)
        })?;
        let count = text::pluralize(tools.len(), "tool");
        context.log.note(format_args!("the MCP server `{}` has {count}", server.name))?;
        Ok((Arc::new(Client { server: server.clone(), session: Mutex::new(session) }), tools))
    };
    futures_util::future::try_join_all(servers.iter().map(connect)).await
}

async fn start_command(
    argv: Vec<String>,
    sandbox: &Sandbox,
    deadline: Instant,
) -> Result<(Session, Vec<Tool>)> {
    let mut process = sandbox.spawn(ProcessSpec { argv, ..ProcessSpec::default() }).await?;
    let streams = process.stdout.take().zip(process.stdin.take()).zip(process.stderr.take());
    let ((stdout, stdin), stderr) = streams.context("the process has no streams")?;
    let stderr = AbortOnDropHandle::new(tokio::spawn(read_tail(stderr)));
    let started = async {
        let service = initialize(AsyncRwTransport::new_client(stdout, stdin)).await?;
        let tools = list_tools(&service).await?;
        anyhow::Ok((service, tools))
    };
    match timeout_at(deadline, started).await.unwrap_or_else(|_| Err(no_answer())) {
        Ok((service, tools)) => {
            // The task drains the stream, and ends with the process.
            drop(stderr.detach());
            Ok((Session { service, process: Some(process), _forwarder: None }, tools))
        }
        Err(error) => {
            process.kill();
            match timeout(EXIT_TIMEOUT, stderr).await {
                Ok(Ok(printed)) if !printed.is_empty() => {
                    Err(anyhow!("{error}; it printed: {printed}"))
                }
                _ => Err(error),
            }
        }
    }
}

/// Reads a stream to its end, and returns the last of it.
async fn read_tail(mut stream: ProcessOutput) -> String {
    let mut tail = Vec::new();
    let mut buffer = vec![0; 1 << 14];
    while let Ok(count @ 1..) = stream.read(&mut buffer).await {
        tail.extend(&buffer[..count]);
        tail.drain(..tail.len().saturating_sub(STDERR_BYTES));
    }
    text::tail(&String::from_utf8_lossy(&tail), 500)
}

/// Tries until the deadline, since nothing else may have waited for the server to start.
async fn wait_for_listener(
    server: &McpServer,
    sandbox: &Sandbox,
    deadline: Instant,
) -> Result<(Session, Vec<Tool>)> {
    let attempt = async || {
        let session = open_http_session(server, sandbox).await?;
        let tools = list_tools(&session.service).await?;
        anyhow::Ok((session, tools))
    };
    let mut last_error = no_answer();
    while Instant::now() < deadline {
        match timeout_at(deadline, attempt()).await {
            Ok(Ok(started)) => return Ok(started),
            Ok(Err(error)) => last_error = error,
            Err(_) => break,
        }
        sandbox.ensure_alive()?;
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
    Err(last_error)
}

fn no_answer() -> anyhow::Error {
    anyhow!("it did not answer in time")
}

async fn open_http_session(server: &McpServer, sandbox: &Sandbox) -> Result<Session> {
    let endpoint @ McpEndpoint { url, .. } = server.endpoint().context("its process has ended")?;
    let (client, forwarder) = http::open(endpoint, &sandbox.dialer()).await?;
    let service = if matches!(server.transport, McpTransport::Sse(_)) {
        initialize(SseTransport::open(client, url).await?).await?
    } else {
        // By default a broken stream is reopened forever.
        let mut retries = ExponentialBackoff::default();
        retries.max_times = Some(2);
        let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
        config.retry_config = Arc::new(retries);
        initialize(StreamableHttpClientTransport::with_client(client, config)).await?
    };
    Ok(Session { service, process: None, _forwarder: Some(forwarder) })
}

async fn initialize(transport: impl Transport<RoleClient> + 'static) -> Result<Service> {
    let name = Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
    let config = ClientConfig::new(ClientCapabilities::default(), name)
        .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
    // The future is large, and would be part of every episode's.
    Box::pin(serve_client(config, Bounded::new(transport))).await.map_err(|error| match error {
        rmcp::service::ClientInitializeError::ConnectionClosed(_) => closed(),
        rmcp::service::ClientInitializeError::TransportError { error, .. } => {
            innermost(&*error.error)
        }
        other => other.into(),
    })
}

fn closed() -> anyhow::Error {
    anyhow!("the connection closed")
}

/// The outer errors of a transport only name Rust types.
fn innermost(mut error: &(dyn std::error::Error + 'static)) -> anyhow::Error {
    while let Some(source) = error.source() {
        error = source;
    }
    anyhow!("{error}")
}

fn explain(error: ServiceError) -> anyhow::Error {
    match error {
        ServiceError::McpError(error) => anyhow!("{}", error.message),
        ServiceError::TransportClosed => closed(),
        ServiceError::TransportSend(error) => innermost(&*error.error),
        other => anyhow!("{other}"),
    }
}

async fn list_tools(service: &Service) -> Result<Vec<Tool>> {
    let mut tools = Vec::new();
    if service.peer_info().is_some_and(|info| info.capabilities.tools.is_none()) {
        return Ok(tools);
    }
    let mut request = PaginatedRequestParams::default();
    let mut bytes = 0;
    loop {
        let page = service.list_tools(Some(request.clone())).await.map_err(explain)?;
        bytes += serde_json::to_vec(&page)?.len();
        tools.extend(page.tools);
        ensure!(
            tools.len() <= MAX_TOOLS && bytes <= MAX_LISTING_BYTES,
            "it lists over {MAX_TOOLS} tools, or over {} MB of them",
            MAX_LISTING_BYTES >> 20
        );
        request.cursor = page.next_cursor.filter(|cursor| !cursor.is_empty());
        if request.cursor.is_none() {
            return Ok(tools);
        }
    }
}

impl Client {
    /// Calls a tool. Dropping the future tells the server to cancel the call.
    ///
    /// It reconnects to a URL if the connection has closed. A command is not started again, since
    /// that would reset its state without the agent's knowledge.
    pub async fn call(
        &self,
        tool: &str,
        arguments: Mapping,
        sandbox: &Sandbox,
    ) -> Result<CallToolResult> {
        let mut session = self.session.lock().await;
        if session.service.is_transport_closed() {
            *session = open_http_session(&self.server, sandbox).await?;
        }
        let request = CallToolRequestParams::new(tool.to_string()).with_arguments(arguments);
        session.service.peer().call_tool(request).await.map_err(explain)
    }

    /// Disconnects, and gives a command time to write what the grader may read.
    pub async fn close(&self) {
        let Session { service, process, .. } = &mut *self.session.lock().await;
        let closed = async {
            let _ = service.close().await;
            if let Some(process) = process {
                let _ = process.wait().await;
            }
        };
        let _ = timeout(EXIT_TIMEOUT, closed).await;
        *process = None;
    }
}
