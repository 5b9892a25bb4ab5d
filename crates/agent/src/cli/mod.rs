//! The backends that are a vendor's program: `claude_code` and `codex`.
//!
//! Each call starts the program afresh, as a tool, in a new directory of settings. So it knows
//! nothing of a user's or a repository's settings, and of earlier calls only their transcript.
//! `claude` and `codex` decide what to say to it and what its events mean, and do no I/O.

mod claude;
mod claude_tools;
mod codex;
mod converse;
mod dialogue;
mod gateway;
mod transcript;

use std::time::Duration;

use botferry_engine::graph::{
    Backend, Cause, McpServer, McpTransport, ModelCall, ModelEnd, Prompt,
};

use self::{
    claude::Claude,
    codex::Codex,
    dialogue::{Brief, Dialogue, Vendor},
    gateway::{Gateway, Upstream},
    transcript::Transcript,
};
use crate::{
    Account, Agents, Halt, Host, capture,
    provider::dial,
    tools::{permission::reaches_server, read_images, skill_name},
};

/// For `mktemp` and its like.
const CHORE_TIME_MAX: Duration = Duration::from_secs(60);
/// Of a repository's `CLAUDE.md`, which every turn pays for. Claude Code warns at 40 KB.
const NOTES_BYTES_MAX: usize = 64 << 10;
/// A program's commands and its own retries are silent too, so it gets longer than a model.
const SILENCE_FACTOR: u32 = 3;

pub async fn run(agents: &Agents, call: &ModelCall, host: &dyn Host) -> Result<ModelEnd, Halt> {
    let vendor =
        if call.route.backend == Backend::Codex { &codex::VENDOR } else { &claude::VENDOR };
    let (model, upstream) = find_account(agents, call, vendor, host)?;
    let gateway = Gateway::open(upstream, &vendor.paths).await?;
    let servers = servers_of(call)?;
    let earlier = call.conversation.as_ref().map(Transcript::read).transpose()?;
    let home = chore(host, r#"mktemp -d "$HOME/.agent.XXXXXX""#, &[], &[]).await?;
    let brief = Brief {
        call,
        vendor,
        prices: &agents.settings.prices,
        workspace: host.variable("PROJECT_DIR").unwrap_or("/"),
        skills_dir: host.variable("BUNDLE_SKILLS_DIR").filter(|_| !call.skills.is_empty()),
        home: home.trim_end(),
        model,
        gateway: &gateway,
        servers,
        system: system_text(call, host).await?,
        prompt: host.mask(match &call.prompt {
            Prompt::User(text) | Prompt::Answer(text) => text.clone(),
            Prompt::Continue => "Go on.".into(),
        }),
        images: read_images(host, &call.images).await?,
        earlier,
    };
    let silence_max = agents.settings.model_silence.saturating_mul(SILENCE_FACTOR);
    let end = match call.route.backend {
        Backend::Codex => work(&brief, Codex::new(&brief), host, silence_max).await,
        _ => work(&brief, Claude::new(&brief), host, silence_max).await,
    };
    // What stays goes with the attempt.
    chore(host, r#"rm -rf "$1" || true"#, &[brief.home], &[]).await?;
    end
}

async fn work(
    brief: &Brief<'_>,
    mut dialogue: impl Dialogue,
    host: &dyn Host,
    silence_max: Duration,
) -> Result<ModelEnd, Halt> {
    let mut launch = dialogue.launch();
    // A proxy that tools are given could not reach the gateway.
    let direct = host.variable("no_proxy").or(host.variable("NO_PROXY")).unwrap_or("localhost");
    launch
        .environment
        .extend(["no_proxy", "NO_PROXY"].map(|name| (name, format!("{direct},127.0.0.1"))));
    if let Some(earlier) = &brief.earlier {
        launch.files.push((dialogue.place_of(earlier), host.load(&earlier.blob).await?));
    }
    for (path, content) in &launch.files {
        chore(host, r#"mkdir -p "${1%/*}" && cat > "$1""#, &[path], content).await?;
    }
    let finish = converse::converse(brief, launch, &mut dialogue, host, silence_max).await?;
    let conversation = Transcript::save(brief, finish.id, host).await?;
    Ok(ModelEnd::Answer { structured: finish.structured, text: finish.text, conversation })
}

async fn chore(
    host: &dyn Host,
    script: &str,
    words: &[&str],
    input: &[u8],
) -> Result<String, Halt> {
    let argv = [&["sh", "-c", script, "sh"], words].concat();
    match capture(host, &argv, Vec::new(), input, CHORE_TIME_MAX).await?.into_stdout() {
        Ok(printed) => Ok(String::from_utf8_lossy(&printed).into()),
        Err(why) => {
            let message = format!("cannot prepare the files of the agent's program: {why}");
            Err(Halt::failed(Cause::Other, "AGENT_PROGRAM_FAILED", message))
        }
    }
}

/// The model without its provider, and the way to that.
fn find_account<'a>(
    agents: &Agents,
    call: &'a ModelCall,
    vendor: &Vendor,
    host: &dyn Host,
) -> Result<(Option<&'a str>, Upstream), Halt> {
    let name = call.route.model.as_deref();
    let (maker, model) = match name.and_then(|name| name.split_once('/')) {
        Some((maker, model)) => (maker.trim_end_matches("-responses"), Some(model)),
        None => (vendor.provider, name),
    };
    let provider = call.route.provider.as_deref().unwrap_or(maker);
    let is_vendors = provider == vendor.provider;
    let found = host.account(provider).and_then(|Account { key, base_url, owner }| {
        // Another provider's key never goes to the vendor's address.
        Some((key, base_url.or_else(|| is_vendors.then(|| vendor.base_url.into()))?, owner))
    });
    let (key, base_url, owner) = found.ok_or_else(|| {
        let fix = Account::how_to_get(provider, is_vendors);
        let backend = call.route.backend;
        let message = format!("this run has no account with `{provider}` for `{backend}`, whose own login is not used; {fix}");
        Halt::failed(Cause::Auth, "MODEL_KEY_MISSING", message)
    })?;
    let (_, client) = dial(agents, provider, owner, &base_url)?;
    let base_url = match (base_url.trim_end_matches('/'), call.route.backend) {
        // Its paths have the version, and people write it all the same.
        (base_url, Backend::ClaudeCode) => base_url.trim_end_matches("/v1"),
        (base_url, _) => base_url,
    };
    Ok((model, Upstream { base_url: base_url.into(), key, client }))
}

/// The MCP servers of which the node may use a tool.
fn servers_of(call: &ModelCall) -> Result<Vec<&McpServer>, Halt> {
    let is_wanted = |server: &&McpServer| {
        let names_it = |name: &String| reaches_server(name, &server.name);
        call.access.tools.as_ref().is_none_or(|listed| listed.iter().any(names_it))
    };
    let servers: Vec<_> = call.access.mcp_servers.iter().filter(is_wanted).collect();
    let is_remote = |server: &&&McpServer| !matches!(server.transport, McpTransport::Stdio { .. });
    if let Some(server) = servers.iter().find(is_remote).filter(|_| call.access.readonly) {
        let (backend, name) = (call.route.backend, &server.name);
        let message =
            format!("`{backend}` cannot hold the MCP server `{name}` to `readonly`; use `claw`");
        return Err(Halt::failed(Cause::Unavailable, "MCP_FAILED", message));
    }
    Ok(servers)
}

async fn system_text(call: &ModelCall, host: &dyn Host) -> Result<String, Halt> {
    let mut parts = vec![call.system.clone()];
    if call.access.readonly {
        parts.push("The workspace is read-only for you. Temporary files go in $TMPDIR.".into());
    }
    let skills = Vec::from_iter(call.skills.iter().filter_map(|path| skill_name(path))).join(", ");
    if let Some(directory) = host.variable("BUNDLE_SKILLS_DIR").filter(|_| !skills.is_empty()) {
        parts.push(format!("Your skills are the files {directory}/NAME/SKILL.md, for: {skills}."));
    }
    if call.route.backend == Backend::ClaudeCode {
        // Claude Code would read this only together with the repository's settings and hooks.
        let script = format!("test -f CLAUDE.md && head -c {NOTES_BYTES_MAX} CLAUDE.md || true");
        let notes = host.mask(chore(host, &script, &[], &[]).await?);
        parts.extend((!notes.is_empty()).then(|| format!("The workspace's CLAUDE.md:\n{notes}")));
    }
    Ok(parts.join("\n\n").trim().into())
}
