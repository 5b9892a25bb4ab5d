//! What a call may do, and within which limits.

use std::collections::BTreeSet;

use botferry_lang::plan::{ModelSettings, mcp_server_of, texts};
use serde_json::Value;

use super::{Talk, brief::Task, questions};
use crate::graph::{
    Access, Backend, Limits, McpServer, McpTransport, Permission, PermissionMode,
    failure::{Fault, INVALID_SETTING},
    scene::Scene,
};

pub(super) fn of(
    scene: &Scene,
    task: Task,
    settings: ModelSettings,
    backend: Backend,
    talk: &Talk,
) -> Result<(Access, Limits), Fault> {
    let count = |value: &Value| value.as_u64().filter(|count| *count > 0);
    let compaction = |key: &str| {
        let blocks = [settings.node, settings.workflow].map(|side| side.get("compaction"));
        blocks.into_iter().flatten().find_map(|block| block.get(key))
    };
    let limits = Limits {
        tool_max_steps: count(settings.get("tool_max_steps")),
        max_tokens: count(settings.get("max_tokens")),
        compaction_threshold: compaction("threshold").and_then(Value::as_f64),
        compaction_preserve_recent: compaction("preserve_recent").and_then(Value::as_u64),
        time_left: None,
    };
    if talk.is_repair || !matches!(task, Task::Agent | Task::Rescue) {
        return Ok((
            Access { tools: Some(Vec::new()), readonly: true, ..Access::default() },
            limits,
        ));
    }
    backend.check_restrictions(settings).map_err(|why| Fault::new(INVALID_SETTING, why))?;
    let list = |name| texts(settings.get(name)).map(String::from).collect();
    let rules = |name| settings.both(name).map(String::from).collect();
    let mode = match settings.text("permission") {
        "ask" => PermissionMode::Ask,
        "deny" => PermissionMode::Deny,
        _ => PermissionMode::Off,
    };
    let access = Access {
        tools: settings.get("tools").is_array().then(|| list("tools")),
        readonly: settings.get("readonly") == true,

        tool_policy: list("tool_policy"),
        permission: Permission {
            mode,
            deny: rules("deny"),
            ask: rules("ask"),
            allow: rules("allow"),
        },
        mcp_servers: mcp_servers(scene, settings)?,
        may_ask: backend == Backend::Claw
            && task == Task::Agent
            && questions::allowed_by(settings.text("interaction")),
    };
    Ok((access, limits))
}

/// Those that the workflow or the node turns on, or whose tools the node lists.
fn mcp_servers(scene: &Scene, settings: ModelSettings) -> Result<Vec<McpServer>, Fault> {
    let own = settings.node.get("mcp");
    let inherits = own.is_none_or(|own| own["inherit"] != false);
    let mut names: BTreeSet<_> = texts(settings.get("tools")).filter_map(mcp_server_of).collect();
    for block in settings.workflow.get("mcp").filter(|_| inherits).into_iter().chain(own) {
        names.extend(texts(&block["servers"]));
        texts(&block["disable"]).for_each(|name| _ = names.remove(name));
    }
    let server = |name: &str| {
        let declared = &settings.get("mcp_server")[name];
        let expanded = |text: &Value| {
            scene.setting(text.as_str().unwrap_or_default()).map(Option::unwrap_or_default)
        };
        let transport = match declared["transport"].as_str() {
            Some("stdio") => {
                let args = declared["args"].as_array().into_iter().flatten().map(expanded);
                let args = args.collect::<Result<_, _>>()?;
                McpTransport::Stdio { command: expanded(&declared["command"])?, args }
            }
            Some("sse") => McpTransport::Sse { url: expanded(&declared["url"])? },
            Some(_) => McpTransport::Http { url: expanded(&declared["url"])? },
            None => {
                let message = format!("the bot declares no `mcp_server {name}`");
                return Err(Fault::new(INVALID_SETTING, message));
            }
        };
        Ok(McpServer { name: name.into(), transport })
    };
    names.into_iter().map(server).collect()
}
