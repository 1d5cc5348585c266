//! Reads the `skills_dir` and the `mcp_servers` of an `[environment]` table.

use super::manifest::EnvironmentTable;
use super::variables;
use crate::base::typed::{Invalid, Mapping};
use crate::tools::{Extensions, McpEndpoint, McpServer, McpTransport, to_valid_name};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

const MAX_SERVERS: usize = 64;

#[derive(Clone, Deserialize)]
pub struct McpServerTable {
    name: String,
    #[serde(default)]
    transport: TransportName,
    url: Option<String>,
    command: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    headers: Mapping,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum TransportName {
    Stdio,
    #[default]
    Sse,
    #[serde(alias = "http")]
    StreamableHttp,
}

pub fn read(table: &EnvironmentTable, host_env: &[String]) -> Result<Extensions, Invalid> {
    let (skills_dir, tables) = (table.skills_dir.as_deref(), &table.mcp_servers);
    if skills_dir.is_some_and(|dir| dir.contains('\0')) {
        return Err(Invalid::new("skills_dir", "the path contains a NUL"));
    }
    if tables.len() > MAX_SERVERS {
        return Err(Invalid::new("mcp_servers", format!("expected at most {MAX_SERVERS} servers")));
    }
    let mut mcp_servers: Vec<McpServer> = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        // In Harbor, a later server replaces one of the same name.
        if tables[index + 1..].iter().any(|later| later.name == table.name) {
            continue;
        }
        let locate = |invalid: Invalid| invalid.under(&format!("mcp_servers[{index}]"));
        // Agents accept only such names.
        let name = to_valid_name(&table.name);
        if mcp_servers.iter().any(|other| other.name == name) {
            let problem = format!("another server is also `{name}` to agents; rename one");
            return Err(locate(Invalid::new("name", problem)));
        }
        mcp_servers.push(McpServer { name, transport: table.transport(host_env).map_err(locate)? });
    }
    let skills_dir = skills_dir.filter(|dir| !dir.is_empty()).map(Into::into);
    Ok(Extensions { skills_dir, mcp_servers })
}

impl McpServerTable {
    fn transport(&self, host_env: &[String]) -> Result<McpTransport, Invalid> {
        match self.transport {
            TransportName::Stdio => self.command(),
            TransportName::Sse => self.endpoint(host_env).map(McpTransport::Sse),
            TransportName::StreamableHttp => self.endpoint(host_env).map(McpTransport::Http),
        }
    }

    fn command(&self) -> Result<McpTransport, Invalid> {
        let Some(command) = self.command.clone().filter(|command| !command.is_empty()) else {
            return Err(Invalid::new("command", "a `stdio` server needs a command"));
        };
        if self.args.iter().chain([&command]).any(|word| word.contains('\0')) {
            return Err(Invalid::new("command", "the command contains a NUL"));
        }
        if !self.headers.is_empty() {
            return Err(Invalid::new("headers", "a `stdio` server can't have headers"));
        }
        Ok(McpTransport::Stdio { command, args: self.args.clone() })
    }

    fn endpoint(&self, host_env: &[String]) -> Result<McpEndpoint, Invalid> {
        let Some(url) = &self.url else {
            let problem = "the server needs a URL, or a `command` with `transport = \"stdio\"`";
            return Err(Invalid::new("url", problem));
        };
        let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| {
            Invalid::new("url", "expected a URL such as \"http://localhost:8000/mcp\"")
        })?;
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            let invalid = |problem: &str| Invalid::new(format!("headers.{name}"), problem);
            let value = value.as_str().ok_or_else(|| invalid("expected text in quotes"))?;
            let value = variables::expand(value, host_env).map_err(|problem| invalid(&problem))?;
            let mut value = HeaderValue::try_from(value)
                .map_err(|_| invalid("the value contains a line break or a control character"))?;
            value.set_sensitive(true);
            let name = HeaderName::try_from(name).map_err(|_| invalid("this is no header name"))?;
            headers.try_insert(name, value).map_err(|_| invalid("there are too many headers"))?;
        }
        Ok(McpEndpoint { url, headers })
    }
}
