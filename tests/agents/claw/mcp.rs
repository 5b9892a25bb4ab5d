//! MCP servers, as a process and over HTTP.

use axum::{Json, Router, http::StatusCode, routing::post};
use botferry_tests::assert_mentions;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{MODEL, one_agent};
use crate::support::Stage;

fn bot(properties: &str, server: &str) -> String {
    one_agent(MODEL, &format!("{properties}\nmcp:\n  servers: [probe]"))
        + &format!("mcp_server probe:\n  {server}\n")
}

#[tokio::test]
async fn a_servers_process_is_confined_like_a_tool() {
    let stage = Stage::embedded().await;
    stage.write_local("store/store/private", "for the runner alone");
    stage.write("bot/server.py", include_str!("mcp_server.py"));
    let server = "transport: stdio\n  command: \"python3\"\n  args: [\"${BUNDLE_DIR}/server.py\"]";
    stage.write("bot/main.bot", bot("tools: [bash, mcp.probe.read, mcp.probe.variables]", server));
    let calls = [
        ("bash", json!({"command": "echo own > file"})),
        ("mcp__probe__read", json!({"path": "file"})),
        ("mcp__probe__read", json!({"path": stage.directory.join("store/store/private")})),
        ("mcp__probe__variables", json!({})),
    ];
    let results = stage.results_of(&calls).await;
    assert_eq!(results[1..3], ["own\n", "Error: cannot read it"]);
    assert!(results[3].contains("PROJECT_DIR") && !results[3].contains("API_KEY"));
    assert_eq!(stage.last_prompt().tools(), ["bash", "mcp__probe__read", "mcp__probe__variables"]);

    stage.write("bot/main.bot", bot("tools: [mcp.probe.absent]", server));
    assert_mentions(
        &stage.json(1, "run bot").await["reason"],
        &["TOOL_UNKNOWN", "mcp.probe.absent"],
    );
    stage.write("bot/server.py", "import no_such_module");
    assert_mentions(&stage.json(1, "run bot").await["reason"], &["MCP_FAILED", "no_such_module"]);

    // The quotation would begin within the secret.
    stage.set_secret("token", "a-secret-and-its-end").await;
    stage.write("bot/main.bot", bot("tools: [mcp.probe.read]", server) + "secrets:\n  token:\n");
    stage.write("bot/server.py", "import os, sys\nsys.exit(os.environ['TOKEN'] + '.' * 2040)");
    let reason = stage.json(1, "run bot").await["reason"].to_string();
    assert!(reason.contains("***..") && !reason.contains("its-end"), "{reason}");
}

async fn serve(Json(request): Json<Value>) -> Result<Json<Value>, StatusCode> {
    let tool = |name, only_reads| json!({"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": only_reads}});
    let result = match request["method"].as_str() {
        Some("initialize") => json!({
            "protocolVersion": request["params"]["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "probe", "version": "1"},
        }),
        Some("tools/list") => json!({"tools": [tool("look.up", true), tool("change", false)]}),
        Some("tools/call") => {
            json!({"content": [{"type": "text", "text": request["params"]["name"]}]})
        }
        _ => return Err(StatusCode::ACCEPTED),
    };
    Ok(Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})))
}

#[tokio::test]
async fn a_remote_server_is_held_to_the_address_rule_and_to_readonly() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("transport: http\n  url: \"http://{}/\"", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(serve))).into_future());
    let stage = Stage::embedded().await;
    stage.write("bot/main.bot", bot("tools: [mcp.probe.*]\nreadonly: true", &server));

    let refused = stage.json(1, "run bot").await;
    assert_mentions(&refused["reason"], &["MCP_FAILED", "BOTFERRY_ALLOW_ADDRESSES"]);
    let stage = stage.with("BOTFERRY_ALLOW_ADDRESSES", "127.0.0.1").await;
    assert_eq!(stage.results_of(&[("mcp__probe__look_up", json!({}))]).await, ["look.up"]);
    assert_eq!(stage.last_prompt().tools(), ["mcp__probe__look_up"]);
}
