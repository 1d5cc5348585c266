//! What a task offers its agent besides the prompt: skills and MCP servers.

use super::mcp::{self, McpServer, McpTransport};
use super::skills::{self, Skill};
use super::traits::ToolContext;
use crate::base::outcome::Failure;
use serde_json::{Value, json};
use std::path::PathBuf;

/// The skills and the MCP servers of a task. The default has none.
#[derive(Debug, Clone, Default)]
pub struct Extensions {
    /// A directory in the sandbox that holds `NAME/SKILL.md` for each skill.
    pub skills_dir: Option<PathBuf>,
    /// The MCP servers, which have distinct names.
    pub mcp_servers: Vec<McpServer>,
}

/// A part of [`Extensions`] that an agent may lack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Feature {
    /// Skills.
    Skills,
    /// MCP servers that are commands.
    StdioServers,
    /// MCP servers on streamable HTTP.
    HttpServers,
    /// MCP servers on the older HTTP transport, SSE.
    SseServers,
    /// HTTP headers for MCP servers.
    ServerHeaders,
}

impl Feature {
    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::Skills => "skills",
            Self::StdioServers | Self::HttpServers => "MCP servers",
            Self::SseServers => "MCP servers on SSE",
            Self::ServerHeaders => "MCP servers with `headers`",
        }
    }
}

impl Extensions {
    /// Whether there is neither a skills directory nor a server.
    pub fn is_empty(&self) -> bool {
        self.skills_dir.is_none() && self.mcp_servers.is_empty()
    }

    /// The features that an agent needs for this task.
    pub(crate) fn features(&self) -> impl Iterator<Item = Feature> {
        let mut features = Vec::from_iter(self.skills_dir.as_ref().map(|_| Feature::Skills));
        for server in &self.mcp_servers {
            features.push(match server.transport {
                McpTransport::Stdio { .. } => Feature::StdioServers,
                McpTransport::Http(_) => Feature::HttpServers,
                McpTransport::Sse(_) => Feature::SseServers,
            });
            if server.endpoint().is_some_and(|endpoint| !endpoint.headers.is_empty()) {
                features.push(Feature::ServerHeaders);
            }
        }
        features.into_iter()
    }

    async fn skills(&self, context: ToolContext<'_>) -> Result<Vec<Skill>, Failure> {
        match &self.skills_dir {
            Some(dir) => skills::find(dir, context).await,
            None => Ok(Vec::new()),
        }
    }

    /// For an agent that finds the skills itself: fails if they can't be read, and warns if there
    /// are none.
    pub async fn check_skills(&self, context: ToolContext<'_>) -> Result<(), Failure> {
        self.skills(context).await.map(drop)
    }

    /// Waits until every server lists its tools, and disconnects. An agent that connects by itself
    /// needs this first, or a broken server would cost it the reward.
    pub async fn check_servers(&self, context: ToolContext<'_>) -> Result<(), Failure> {
        for (client, _) in mcp::connect_all(&self.mcp_servers, context).await? {
            client.close().await;
        }
        Ok(())
    }

    /// Returns the prompt with a list of the skills at its end.
    pub async fn add_skills_to_prompt(
        &self,
        prompt: &[Value],
        context: ToolContext<'_>,
    ) -> Result<Vec<Value>, Failure> {
        let mut prompt = prompt.to_vec();
        if let Some(list) = skills::describe(&self.skills(context).await?) {
            append_text(&mut prompt, &list);
        }
        Ok(prompt)
    }

    /// Returns the text that tells an agent with no MCP client where the servers are. It is empty
    /// if there are none, and otherwise starts with a blank line.
    pub fn describe_servers(&self) -> String {
        if self.mcp_servers.is_empty() {
            return String::new();
        }
        let lines: String = self.mcp_servers.iter().map(|it| format!("\n- {it}")).collect();
        format!("\n\nYou can use these Model Context Protocol (MCP) servers:{lines}")
    }
}

/// Extends the user's last message, since some chat templates reject two in a row.
fn append_text(prompt: &mut Vec<Value>, text: &str) {
    let last = prompt.last_mut().filter(|message| message["role"] == "user");
    match last.and_then(|message| message.get_mut("content")) {
        Some(Value::String(content)) => *content = format!("{}\n\n{text}", content.trim_end()),
        Some(Value::Array(parts)) => parts.push(json!({"type": "text", "text": text})),
        _ => prompt.push(json!({"role": "user", "content": text})),
    }
}
