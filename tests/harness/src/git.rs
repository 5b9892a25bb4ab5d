//! A git host on loopback: smart HTTP through `git http-backend`, behind one token.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Response, StatusCode};
use base64::{Engine, engine::general_purpose::STANDARD};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::support::{clean_command, unique_name};
use crate::{Directory, PATIENCE};

/// Runs `git` with none of the developer's settings, and gives what it printed, trimmed.
pub fn git(directory: &Path, arguments: &[&str]) -> Result<String> {
    let output = git_command(directory).args(arguments).output()?;
    ensure!(
        output.status.success(),
        "git {arguments:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn git_command(directory: &Path) -> Command {
    let mut command = clean_command("git".as_ref(), directory);
    command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_CONFIG_GLOBAL", "/dev/null");
    command.args(["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]);
    command
}

#[derive(Clone, Debug)]
pub struct GitRequest {
    pub path: String,
    pub authorization: Option<String>,
}

struct Host {
    directory: Directory,
    token: String,
    requests: Mutex<Vec<GitRequest>>,
    hold: Mutex<Option<(oneshot::Sender<()>, oneshot::Receiver<()>)>>,
}

pub struct GitServer {
    host: Arc<Host>,
    address: SocketAddr,
    task: JoinHandle<()>,
}

/// Keeps the reply to a push back until it is dropped.
pub struct HeldPush {
    applied: oneshot::Receiver<()>,
    _release: oneshot::Sender<()>,
}

impl HeldPush {
    /// Returns once the repository has the push.
    pub async fn applied(&mut self) -> Result<()> {
        Ok(tokio::time::timeout(PATIENCE, &mut self.applied).await.context("no push came")??)
    }
}

/// A bare repository, whose default branch is `main`.
pub struct GitRepo {
    pub path: PathBuf,
    url: String,
    _directory: Directory,
}

impl GitServer {
    pub async fn start() -> Result<Self> {
        Self::start_with(|_| Router::new()).await
    }

    /// With further routes, which are made from the token and do not need it.
    pub async fn start_with(routes: impl FnOnce(&str) -> Router) -> Result<Self> {
        let (directory, token) = (Directory::new()?, unique_name());
        let host =
            Arc::new(Host { directory, token, requests: Mutex::default(), hold: Mutex::default() });
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let repositories = Router::new().fallback(answer).with_state(host.clone());
        let (address, router) =
            (listener.local_addr()?, routes(&host.token).fallback_service(repositories));
        let task = tokio::spawn(async { axum::serve(listener, router).await.expect("it serves") });
        Ok(Self { host, address, task })
    }

    /// `127.0.0.1:PORT`.
    pub fn host(&self) -> String {
        self.address.to_string()
    }

    /// The password of any user.
    pub fn token(&self) -> &str {
        &self.host.token
    }

    pub fn create(&self, name: &str) -> Result<GitRepo> {
        let path = self.host.directory.join(format!("{name}.git"));
        fs::create_dir_all(&path)?;
        git(&path, &["init", "--bare", "--template=", "--initial-branch=main"])?;
        let url = format!("http://{}/{name}.git", self.address);
        Ok(GitRepo { path, url, _directory: self.host.directory.clone() })
    }

    pub fn requests(&self) -> Vec<GitRequest> {
        self.host.requests.lock().expect("no holder panics").clone()
    }

    pub fn hold_next_push(&self) -> HeldPush {
        let ((tell, applied), (_release, released)) = (oneshot::channel(), oneshot::channel());
        *self.host.hold.lock().expect("no holder panics") = Some((tell, released));
        HeldPush { applied, _release }
    }
}

impl Drop for GitServer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl GitRepo {
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn git(&self, arguments: &[&str]) -> Result<String> {
        git(&self.path, arguments)
    }

    /// Adds a commit that writes these files, and gives its id. A new branch starts from `main`.
    pub fn commit(&self, branch: &str, files: &[(&str, &str)]) -> Result<String> {
        let changes = files
            .iter()
            .map(|(path, text)| format!("M 644 inline {path}\ndata {}\n{text}\n", text.len()));
        self.import(branch, &String::from_iter(changes))
    }

    /// Adds a commit with a submodule.
    pub fn link(&self, branch: &str, path: &str, url: &str, commit: &str) -> Result<String> {
        let declared = format!("[submodule \"{path}\"]\n\tpath = {path}\n\turl = {url}\n");
        let known = self.git(&["show", &format!("{branch}:.gitmodules")]).unwrap_or_default();
        self.commit(branch, &[(".gitmodules", &format!("{known}\n{declared}"))])?;
        self.import(branch, &format!("M 160000 {commit} {path}\n"))
    }

    fn import(&self, branch: &str, changes: &str) -> Result<String> {
        let tip = |branch| self.git(&["rev-parse", "--verify", &format!("refs/heads/{branch}")]);
        let parent = tip(branch).or_else(|_| tip("main")).map(|commit| format!("from {commit}\n"));
        let stream = format!(
            "commit refs/heads/{branch}\ncommitter Ada <ada@example.com> 1700000000 +0000\ndata 6\nChange\n{}{changes}",
            parent.unwrap_or_default()
        );
        let mut import = git_command(&self.path)
            .args(["fast-import", "--quiet"])
            .stdin(Stdio::piped())
            .spawn()?;
        std::io::Write::write_all(
            &mut import.stdin.take().context("it is piped")?,
            stream.as_bytes(),
        )?;
        ensure!(import.wait()?.success(), "git refused the commit");
        tip(branch)
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn password(authorization: &str) -> Option<String> {
    let login =
        String::from_utf8(STANDARD.decode(authorization.strip_prefix("Basic ")?).ok()?).ok()?;
    Some(login.split_once(':')?.1.into())
}

async fn answer(
    State(host): State<Arc<Host>>,
    request: Request,
) -> Result<Response<Body>, StatusCode> {
    let authorization = header(request.headers(), "authorization").map(String::from);
    let is_known = authorization.as_deref().and_then(password).as_ref() == Some(&host.token);
    let path = request.uri().path().to_owned();
    let is_push = path.ends_with("/git-receive-pack");
    host.requests.lock().expect("no holder panics").push(GitRequest { path, authorization });
    if !is_known {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let reply =
        backend(&host.directory, request).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    let hold = host.hold.lock().expect("no holder panics").take_if(|_| is_push);
    if let Some((applied, released)) = hold {
        let _ = applied.send(());
        let _ = released.await;
    }
    reply
}

async fn backend(root: &Path, request: Request) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = to_bytes(body, usize::MAX).await?;
    let mut command = tokio::process::Command::from(git_command(root));
    command.arg("http-backend").env("GIT_PROJECT_ROOT", root).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "bot"),
        ("REQUEST_METHOD", head.method.as_str()),
        ("PATH_INFO", head.uri.path()),
        ("QUERY_STRING", head.uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", header(&head.headers, "content-type").unwrap_or_default()),
        ("HTTP_CONTENT_ENCODING", header(&head.headers, "content-encoding").unwrap_or_default()),
        ("GIT_PROTOCOL", header(&head.headers, "git-protocol").unwrap_or_default()),
    ]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn()?;
    let mut stdin = child.stdin.take().context("it is piped")?;
    let (_, output) =
        tokio::join!(async move { stdin.write_all(&body).await }, child.wait_with_output());
    let mut printed = output?.stdout;
    let end = printed
        .windows(4)
        .position(|bytes| bytes == b"\r\n\r\n")
        .context("it printed no header")?;
    let (content, mut reply) = (printed.split_off(end + 4), Response::builder());
    for (name, value) in
        String::from_utf8(printed)?.lines().filter_map(|line| line.split_once(": "))
    {
        reply =
            if name == "Status" { reply.status(&value[..3]) } else { reply.header(name, value) };
    }
    Ok(reply.body(content.into())?)
}
