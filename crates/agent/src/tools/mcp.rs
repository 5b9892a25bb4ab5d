//! A connection to an MCP server, for the length of one call.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use botferry_egress::{Egress, Redirects};
use botferry_engine::graph::{Cause, McpServer, McpTransport};
use botferry_warden::{Output, Process};
use rmcp::{
    RoleClient, ServiceExt as _,
    model::{CallToolRequestParams, Tool},
    service::RunningService,
    transport::{
        StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde_json::{Map, Value};
use tokio::{
    io::{AsyncWriteExt as _, DuplexStream},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Outcome, Trouble, web::explain};
use crate::{Halt, Host, capture::Tail};

/// A server may first have to download itself.
const START_TIME_MAX: Duration = Duration::from_secs(120);
const CALL_TIME_MAX: Duration = Duration::from_secs(600);
/// Real servers list all their tools on one.
const TOOL_PAGES_MAX: usize = 32;
const PIPE_BYTES: usize = 64 << 10;

pub struct Connection {
    service: RunningService<RoleClient, ()>,
    pub tools: Vec<Tool>,
    /// Holds the server's process, if it has one.
    _pump: Option<AbortOnDropHandle<()>>,
}

impl Connection {
    pub async fn open(server: &McpServer, egress: &Egress, host: &dyn Host) -> Result<Self, Halt> {
        let stderr = Arc::default();
        let opening = timeout(START_TIME_MAX, Self::connect(server, egress, host, &stderr));
        let why = match opening.await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(Trouble::Halt(halt))) => return Err(halt),
            Ok(Err(Trouble::Told(why))) => why,
            Err(_) => format!("it was not ready within {START_TIME_MAX:?}"),
        };
        let printed = stderr.lock().expect("no holder panics").quote(host);
        let message = format!("cannot use the MCP server `{}`: {why}\n{printed}", server.name);
        Err(Halt::failed(Cause::Unavailable, "MCP_FAILED", message.trim_end()))
    }

    async fn connect(
        server: &McpServer,
        egress: &Egress,
        host: &dyn Host,
        stderr: &Arc<Mutex<Tail>>,
    ) -> Result<Self, Trouble> {
        let (service, pump) = match &server.transport {
            McpTransport::Stdio { command, args } => {
                let argv = [command].into_iter().chain(args).cloned().collect();
                let (process, input) = host.spawn(argv, Vec::new()).await.map_err(|error| {
                    Halt::of_spawn(&error).map_or_else(|| error.to_string().into(), Trouble::Halt)
                })?;
                let (output, sink) = tokio::io::duplex(PIPE_BYTES);
                let pump =
                    AbortOnDropHandle::new(tokio::spawn(pump(process, sink, stderr.clone())));
                (().serve((output, input)).await, Some(pump))
            }
            McpTransport::Http { url } => {
                let url = egress.check(url).map_err(explain)?;
                let client = egress.client_for(&url, Redirects::Return).map_err(explain)?;
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                (().serve(StreamableHttpClientTransport::with_client(client, config)).await, None)
            }
            McpTransport::Sse { .. } => {
                return Err("`claw` does not speak `sse`; use `transport: http`".to_owned().into());
            }
        };
        let service = service.map_err(|error| error.to_string())?;
        let listed = service.list_all_tools_with_max_pages(TOOL_PAGES_MAX).await;
        let tools = listed.map_err(|error| error.to_string())?.items;
        Ok(Self { service, tools, _pump: pump })
    }

    pub async fn call(&self, tool: &str, arguments: Map<String, Value>) -> Outcome {
        let mut request = CallToolRequestParams::new(tool.to_owned());
        request.arguments = Some(arguments);
        let result = timeout(CALL_TIME_MAX, self.service.call_tool(request)).await;
        let result = result.map_err(|_| format!("no result within {CALL_TIME_MAX:?}"))?;
        let result = result.map_err(|error| error.to_string())?;
        let texts = result.content.iter().map(|block| {
            block.as_text().map_or("[content that is not text]", |block| block.text.as_str())
        });
        let text = match &result.structured_content {
            Some(structured) if result.content.is_empty() => structured.to_string(),
            _ => texts.collect::<Vec<_>>().join("\n"),
        };
        if result.is_error == Some(true) { Err(text) } else { Ok(text) }
    }
}

async fn pump(mut process: Process, mut sink: DuplexStream, stderr: Arc<Mutex<Tail>>) {
    loop {
        match process.next().await {
            Output::Stdout(bytes) if sink.write_all(&bytes).await.is_ok() => {}
            Output::Stderr(bytes) => stderr.lock().expect("no holder panics").push(&bytes),
            Output::Stdout(_) | Output::Exited(_) => return,
        }
    }
}
