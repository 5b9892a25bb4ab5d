//! The tools that touch files. A program in the attempt's isolation does each reading and writing,
//! so no path or link leads anywhere that a tool node could not go.

use std::{fmt::Write as _, path::Path, time::Duration};

use base64::Engine as _;
use botferry_engine::graph::Cause;

use super::{
    Trouble,
    permission::{Rules, compile_glob},
};
use crate::{CAPTURE_BYTES_MAX, Captured, Halt, Host, capture, conversation::Image};

/// Ends a wait for a pipe or a device.
const TIME_MAX: Duration = Duration::from_secs(120);
/// About 25,000 tokens. A longer file is read in pages.
pub const PAGE_BYTES_MAX: usize = 100 << 10;
/// Providers take no larger one.
const IMAGE_BYTES_MAX: usize = 5 << 20;
const GIT_REFUSAL: &str = "only git may write in `.git`";

pub async fn run(host: &dyn Host, argv: &[&str], input: &[u8]) -> Result<Captured, Halt> {
    capture(host, argv, Vec::new(), input, TIME_MAX).await
}

/// So that no program takes it for an option.
fn operand(path: &str) -> String {
    if path.starts_with(['-', '!', '(']) { format!("./{path}") } else { path.into() }
}

pub async fn read_whole(host: &dyn Host, path: &str) -> Result<Vec<u8>, Trouble> {
    Ok(run(host, &["cat", &operand(path)], &[]).await?.into_stdout()?)
}

pub async fn read(
    host: &dyn Host,
    path: &str,
    offset: Option<usize>,
    limit: Option<usize>,
) -> Result<String, Trouble> {
    let first = offset.unwrap_or(1).max(1);
    let captured = run(host, &["tail", "-n", &format!("+{first}"), &operand(path)], &[]).await?;
    let is_long = captured.stdout.len() > CAPTURE_BYTES_MAX;
    let content = if is_long { captured.stdout } else { captured.into_stdout()? };
    if content.contains(&0) {
        return Err(format!("`{path}` is not a text file").into());
    }
    let text = host.mask(String::from_utf8_lossy(&content).into());
    let mut page = String::new();
    for (count, line) in text.split_inclusive('\n').enumerate() {
        if Some(count) == limit || (count > 0 && page.len() + line.len() > PAGE_BYTES_MAX) {
            write!(page, "[the file goes on at offset {}]", first + count).expect("to a string");
            break;
        }
        page.push_str(line);
    }
    Ok(page)
}

pub async fn write(host: &dyn Host, path: &str, content: &str) -> Result<String, Trouble> {
    // Git runs the commands that its settings name, which would be a shell for an agent without one.
    if Path::new(path).iter().any(|part| part.eq_ignore_ascii_case(".git")) {
        return Err(GIT_REFUSAL.to_owned().into());
    }
    let argv = ["sh", "-c", include_str!("write.sh"), "write", &operand(path), GIT_REFUSAL];
    run(host, &argv, content.as_bytes()).await?.into_stdout()?;
    Ok(format!("Wrote {} bytes to {path}", content.len()))
}

pub async fn edit(
    host: &dyn Host,
    path: &str,
    [old, new]: [&str; 2],
    replace_all: bool,
) -> Result<String, Trouble> {
    let text = String::from_utf8(read_whole(host, path).await?)
        .map_err(|_| format!("`{path}` is not UTF-8"))?;
    // Models write LF whatever the file has.
    let [old, new] = [old, new].map(|piece| match text.split_once('\n') {
        Some((line, _)) if line.ends_with('\r') => {
            piece.replace("\r\n", "\n").replace('\n', "\r\n")
        }
        _ => piece.to_owned(),
    });
    let count = if old.is_empty() { 0 } else { text.matches(&old).count() };
    let complaint = match count {
        0 => format!("`old_string` does not occur in {path}"),
        2.. if !replace_all => format!("`old_string` occurs {count} times in {path}; lengthen it"),
        _ if text.len() + count * new.len() > CAPTURE_BYTES_MAX + count * old.len() => {
            format!("the file would be over {} MiB", CAPTURE_BYTES_MAX >> 20)
        }
        _ => {
            write(host, path, &text.replace(&old, &new)).await?;
            return Ok(format!("Made {count} replacement(s) in {path}"));
        }
    };
    Err(complaint.into())
}

/// The files at or below `root` that match, sorted. A pattern without `/` matches names.
async fn list(
    host: &dyn Host,
    rules: &Rules<'_>,
    root: Option<&str>,
    pattern: &str,
) -> Result<Vec<String>, Trouble> {
    let root = operand(root.filter(|root| !root.is_empty()).unwrap_or("."));
    let pattern = pattern.trim_start_matches("./");
    let pattern = if pattern.contains('/') { pattern.into() } else { format!("**/{pattern}") };
    let glob = compile_glob(&pattern, true)?;
    let argv = ["find", "-H", &root, "-name", ".git", "-prune", "-o", "-type", "f", "-print0"];
    let found = run(host, &argv, &[]).await?;
    // One directory that cannot be read does not spoil the rest.
    let is_usable = !found.stdout.is_empty() && !found.stderr.is_empty();
    let found = if is_usable { found.stdout } else { found.into_stdout()? };
    let found = String::from_utf8_lossy(&found);
    let fits = |path: &&str| {
        let (path, workspace) = (Path::new(path), Path::new(rules.workspace));
        let below_root = path.strip_prefix(&root).unwrap_or(path);
        glob.is_match(below_root) || glob.is_match(path) || glob.is_match(workspace.join(path))
    };
    let paths = found.split_terminator('\0').map(|path| path.trim_start_matches("./"));
    let mut paths: Vec<String> = paths.filter(fits).map(operand).collect();
    rules.remove_hidden(&mut paths);
    paths.sort();
    Ok(paths)
}

pub async fn glob(
    host: &dyn Host,
    rules: &Rules<'_>,
    root: Option<&str>,
    pattern: &str,
) -> Result<String, Trouble> {
    Ok(list(host, rules, root, pattern).await?.join("\n"))
}

pub async fn grep(
    host: &dyn Host,
    rules: &Rules<'_>,
    root: Option<&str>,
    pattern: &str,
    glob: Option<&str>,
) -> Result<String, Trouble> {
    let glob = glob.filter(|glob| !glob.is_empty()).unwrap_or("*");
    let paths = list(host, rules, root, glob).await?.join("\0");
    // The first operand keeps grep from reading its input when there is no file.
    let argv = ["xargs", "-0", "grep", "-HInE", "-e", pattern, "/dev/null"];
    let found = run(host, &argv, paths.as_bytes()).await?;
    // Finding nothing is a failure to grep, but one that it makes no words about.
    let has_failed = found.stdout.is_empty() && (!found.stderr.is_empty() || !found.has_exited);
    let lines = if has_failed { found.into_stdout()? } else { found.stdout };
    Ok(String::from_utf8_lossy(&lines).into())
}

pub async fn read_images(host: &dyn Host, paths: &[String]) -> Result<Vec<Image>, Halt> {
    let mut images = Vec::new();
    for path in paths {
        let kind =
            mime_guess::from_path(path).first_raw().filter(|kind| kind.starts_with("image/"));
        let why = match (read_whole(host, path).await, kind) {
            (Err(Trouble::Halt(halt)), _) => return Err(halt),
            (Err(Trouble::Told(why)), _) => why,
            (_, None) => "its name does not end as an image's does".into(),
            (Ok(content), _) if content.len() > IMAGE_BYTES_MAX => {
                format!("it is over {} MiB", IMAGE_BYTES_MAX >> 20)
            }
            (Ok(content), Some(kind)) => {
                let base64 = base64::engine::general_purpose::STANDARD.encode(content);
                images.push(Image { media_type: kind.into(), base64 });
                continue;
            }
        };
        let message = format!("cannot use the image `{path}`: {why}");
        return Err(Halt::failed(Cause::Other, "IMAGE_UNUSABLE", message));
    }
    Ok(images)
}
