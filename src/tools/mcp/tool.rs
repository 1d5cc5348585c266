//! One tool of an MCP server, as a [`Tool`].

use super::client::Client;
use crate::model::Image;
use crate::sandbox::SandboxError;
use crate::tools::image;
use crate::tools::schema::{MAX_NAME_BYTES, ToolSchema, to_valid_name};
use crate::tools::traits::{Effect, Observation, Tool, ToolContext, timeout_message};
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::Value;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

pub struct McpTool {
    client: Arc<Client>,
    /// The name that the server knows.
    own_name: String,
    schema: ToolSchema,
    timeout: Duration,
}

/// Creates the tools of these servers, with names that are not `taken`. `timeout` overrides the
/// default.
pub fn name_tools(
    servers: &[(Arc<Client>, Vec<rmcp::model::Tool>)],
    taken: &[&str],
    timeout: Option<Duration>,
) -> Vec<McpTool> {
    let listed =
        || servers.iter().flat_map(|(client, tools)| tools.iter().map(move |tool| (client, tool)));
    let own_names: Vec<_> =
        listed().map(|(client, tool)| (&*client.server.name, &*tool.name)).collect();
    let tools = listed().zip(unique_names(&own_names, taken)).map(|((client, tool), name)| {
        let mut parameters = (*tool.input_schema).clone();
        parameters.entry("type").or_insert("object".into());
        // Some model servers require this key.
        if !parameters.contains_key("properties") {
            parameters.insert("properties".into(), Value::Object(Default::default()));
            parameters.entry("additionalProperties").or_insert(true.into());
        }
        let description = tool.description.as_deref().unwrap_or_default().into();
        McpTool {
            client: client.clone(),
            own_name: tool.name.to_string(),
            schema: ToolSchema { name, description, parameters: parameters.into() },
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
        }
    });
    tools.collect()
}

/// Names each pair of a server and a tool. A tool keeps its name, which the task's instruction may
/// use, unless another has it too. It is then `SERVER__TOOL`, with a number if that is in use.
fn unique_names(tools: &[(&str, &str)], taken: &[&str]) -> Vec<String> {
    let plain: Vec<_> = tools.iter().map(|(_, tool)| to_valid_name(tool)).collect();
    let mut uses = HashMap::<&str, usize>::new();
    for name in plain.iter().map(String::as_str).chain(taken.iter().copied()) {
        *uses.entry(name).or_default() += 1;
    }
    let mut used: HashSet<String> = uses.keys().map(|name| name.to_string()).collect();
    let mut names = Vec::new();
    for (plain, (server, tool)) in plain.iter().zip(tools) {
        if uses[plain.as_str()] == 1 {
            names.push(plain.clone());
            continue;
        }
        let prefixed = to_valid_name(&format!("{server}__{tool}"));
        let mut name = prefixed.clone();
        let mut number = 1;
        while !used.insert(name.clone()) {
            number += 1;
            let suffix = format!("_{number}");
            let kept = prefixed.len().min(MAX_NAME_BYTES - suffix.len());
            name = format!("{}{suffix}", &prefixed[..kept]);
        }
        names.push(name);
    }
    names
}

#[async_trait]
impl Tool for McpTool {
    fn schema(&self) -> ToolSchema {
        self.schema.clone()
    }

    async fn call(
        &mut self,
        arguments: &Value,
        context: ToolContext<'_>,
    ) -> Result<Observation, SandboxError> {
        let sandbox = context.require_sandbox()?;
        let timeout = self.timeout.min(context.time_limit);
        let arguments = arguments.as_object().cloned().unwrap_or_default();
        let call = self.client.call(&self.own_name, arguments, sandbox);
        let result = tokio::time::timeout(timeout, call).await;
        sandbox.ensure_alive()?;
        let mut images = Vec::new();
        let (text, effect) = match result {
            Ok(Ok(result)) if result.is_error == Some(true) => {
                (format!("Error: {}", to_text(result, &mut images)), Effect::Error)
            }
            Ok(Ok(result)) => (to_text(result, &mut images), Effect::None),
            Ok(Err(error)) => {
                let server = &self.client.server.name;
                (format!("Error: the MCP server `{server}` failed: {error:#}"), Effect::Error)
            }
            Err(_) => (timeout_message(timeout), Effect::TimedOut),
        };
        Ok(Observation { text, effect, images })
    }
}

/// Returns the result's text, and adds its images to `images`.
fn to_text(result: CallToolResult, images: &mut Vec<Image>) -> String {
    // A server that has both repeats the structured content as text.
    if result.content.is_empty() {
        return result.structured_content.map(|value| value.to_string()).unwrap_or_default();
    }
    let block_text = |block| match block {
        ContentBlock::Text(content) => content.text,
        ContentBlock::ResourceLink(link) => format!("[a link to {}]", link.uri),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => text,
            _ => "[binary content, which is not shown]".into(),
        },
        ContentBlock::Image(encoded) => {
            let content = BASE64_STANDARD.decode(encoded.data).unwrap_or_default();
            image::attach("The result", &content, images)
                .unwrap_or_else(|| "[an image that is not a valid PNG, JPEG, GIF or WebP]".into())
        }
        _ => "[content that is not text, and is not shown]".into(),
    };
    result.content.into_iter().map(block_text).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    #[test]
    fn only_a_name_that_clashes_gets_its_servers() {
        let tools = [("a", "get.time"), ("a", "shell"), ("a", "x"), ("b", "x"), ("b", "a__x")];
        let expected = ["get_time", "a__shell", "a__x_2", "b__x", "a__x"];
        assert_eq!(unique_names(&tools, &["shell"]), expected);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn names_are_valid_and_distinct(
            tools in vec(("[ab]|a{64}", "[ab_.é]{0,4}|b{60,70}|[ab]__[ab](_2)?"), 0..40),
        ) {
            let tools: Vec<_> = tools.iter().map(|(server, tool)| (&**server, &**tool)).collect();
            let mut seen = HashSet::from(["a".to_string(), "a__a".to_string()]);
            for name in unique_names(&tools, &["a", "a__a"]) {
                prop_assert_eq!(&to_valid_name(&name), &name);
                prop_assert!(seen.insert(name));
            }
            prop_assert_eq!(seen.len(), tools.len() + 2);
        }
    }
}
