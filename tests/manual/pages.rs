//! The manual's commands, taken from its Markdown: each parses, and those that can run here do.

use std::{
    collections::BTreeMap,
    fs,
    mem::take,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Stdio,
    sync::LazyLock,
    time::Duration,
};

use botferry_harness::{AWS_ENV, Cluster, Port, Signal};
use botferry_tests::{Printed, Site, assert_mentions, on_both};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use regex::Regex;
use rustix::process::{Pid, kill_process_group};
use serde_json::json;
use tokio::{process::Command, time::timeout};

/// The arguments of each call of `botferry` in some shell text.
pub fn calls(shell: &str) -> Vec<Vec<String>> {
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        let (before, quoted) = (r"(?:^|\$\(|[|&;] |=\S+ |exec )", r#""[^"]*"|'[^']*'"#);
        Regex::new(&format!(r#"(?m){before} *botferry((?: +(?:{quoted}|[^\s|&;<>()#"'])+)*)"#))
            .unwrap()
    });
    // It is a name, a number, a path and the start of a run's id.
    let stand_in = |word: String| match &*word {
        "RUN" | "EPOCH" | "NAME" | "ID" => "1".into(),
        _ if word.starts_with('$') => "1".into(),
        _ => word,
    };
    let shell = shell.replace("\\\n", " ");
    let words = |call: regex::Captures| shlex::split(&call[1]).expect("its quotes are closed");
    CALL.captures_iter(&shell).map(|call| words(call).into_iter().map(stand_in).collect()).collect()
}

/// What is wrong with the arguments, if anything. The settings stop a command from going further.
pub async fn usage_error(site: &Site, arguments: &[String]) -> Option<String> {
    let mut command = site.command("");
    command.args(arguments).env("BOTFERRY_URL", "nowhere").env("BOTFERRY_CATALOG", "nowhere");
    let Printed { stderr, .. } = Printed::by(&mut command).await;
    stderr.contains("try '--help'").then(|| format!("botferry {}: {stderr}", arguments.join(" ")))
}

/// What an author puts before a block that cannot run here, with the reason.
const NOT_RUN: &str = "<!-- not run:";
/// A block that holds one of these needs more than this machine, and is only parsed.
const ELSEWHERE: [&str; 7] =
    ["https://", "--repos", "helm ", "docker ", "API_KEY", "mongo", "openapi-python-client"];
/// A whole page, with its servers and a lapsed lease, on a busy machine.
const PAGE_TIME_MAX: Duration = Duration::from_secs(300);

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

struct Block {
    language: String,
    text: String,
    is_excused: bool,
}

#[derive(Default)]
struct Page {
    blocks: Vec<Block>,
    spans: Vec<String>,
    links: Vec<String>,
    anchors: Vec<String>,
}

impl Page {
    fn read(path: &Path) -> Self {
        let markdown = fs::read_to_string(path).unwrap();
        let (mut page, mut text, mut is_excused) = (Self::default(), String::new(), false);
        let mut language = String::new();
        for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Html(html) => is_excused = html.starts_with(NOT_RUN),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(name))) => {
                    (language, text) = (name.into_string(), String::new());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Text(part) => text += &part,
                Event::Code(span) => {
                    text += &span;
                    page.spans.push(span.into_string());
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.push(Block {
                    language: take(&mut language),
                    text: take(&mut text),
                    is_excused: take(&mut is_excused),
                }),
                Event::End(TagEnd::Heading(_)) => {
                    text.retain(|it| it.is_alphanumeric() || " -_".contains(it));
                    page.anchors.push(text.to_lowercase().replace(' ', "-"));
                }
                _ => {}
            }
        }
        page
    }

    fn all() -> BTreeMap<PathBuf, Self> {
        let docs = fs::read_dir(repository().join("docs")).unwrap().map(|it| it.unwrap().path());
        let others = ["README.md", "ARCHITECTURE.md", "examples/README.md"];
        let paths = docs.chain(others.map(|path| repository().join(path)));
        let pages = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
        pages.map(|path| (path.canonicalize().unwrap(), Self::read(&path))).collect()
    }

    /// One script of its blocks, and what that must print.
    ///
    /// A block that opens with `# NAME.EXT` is that file. A command may end in `# exits with N` or
    /// `# prints TEXT`. Lines that build, test or serve until Ctrl-C are left out.
    fn script(&self) -> (String, Vec<String>) {
        let file = Regex::new(r"\A# (\S+\.\w+)\n").unwrap();
        let exits = Regex::new(r"(?m)^(.*?) +# exits with (\d).*$").unwrap();
        let prints = Regex::new(r"(?m)# prints (.*)$").unwrap();
        let (run, toolchain) =
            (Regex::new(r"\bRUN\b"), Regex::new(r"(?m)^(cargo |tests/|botferry dev *(#|$)).*$"));
        let (run, toolchain) = (run.unwrap(), toolchain.unwrap());
        let (mut script, mut printed) = (String::new(), Vec::new());
        for Block { language, text, is_excused } in &self.blocks {
            if let Some(name) = file.captures(text).filter(|_| language != "sh") {
                let name = &name[1];
                script += &format!("mkdir -p $(dirname {name}); cat >{name} <<'END'\n{text}END\n");
            } else if language == "sh"
                && !is_excused
                && (text.contains("botferry") || text.contains("$BOTFERRY_URL"))
                && !ELSEWHERE.iter().any(|sign| text.contains(sign))
            {
                // The shell would pass over a failure before `&&`.
                let text =
                    text.replace("cargo run -p botferry --", "botferry").replace(" && ", "; ");
                let text = toolchain.replace_all(&text, "");
                printed.extend(prints.captures_iter(&text).map(|it| it[1].to_owned()));
                let text = run.replace_all(&text, "$${RUN}");
                script +=
                    &exits.replace_all(&text, "status=0; $1 || status=$$?; test $$status = $2");
            }
        }
        (script, printed)
    }
}

#[test]
fn every_link_leads_somewhere_and_the_readme_leads_to_every_page() {
    let (pages, mut broken) = (Page::all(), Vec::new());
    for (path, page) in &pages {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_anchor = |target| {
                pages.get(&target).is_some_and(|it| it.anchors.iter().any(|it| it == anchor))
            };
            if !target.canonicalize().is_ok_and(|target| anchor.is_empty() || has_anchor(target)) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    let root = repository().canonicalize().unwrap();
    let listed = &pages[&root.join("README.md")].links;
    let names = pages.keys().map(|path| path.strip_prefix(&root).unwrap().display().to_string());
    broken.extend(names.filter(|name| name != "README.md" && !listed.contains(name)));
    assert_eq!(broken, [""; 0]);
}

#[tokio::test]
async fn every_command_line_parses() {
    let (site, mut wrong, mut count) = (Site::embedded(), Vec::new(), 0);
    for (path, Page { blocks, spans, .. }) in Page::all() {
        let shell = blocks.iter().filter(|block| matches!(&*block.language, "sh" | ""));
        let whole = shell.flat_map(|block| calls(&block.text)).map(|call| (call, true));
        let in_prose = spans.iter().flat_map(|span| calls(span.trim_end_matches('…')));
        for (call, is_whole) in whole.chain(in_prose.map(|call| (call, false))) {
            // Prose leaves arguments out, and writes placeholders for values.
            let counts = |error: &String| {
                is_whole
                    || ["unrecognized subcommand", "unexpected argument"]
                        .iter()
                        .any(|it| error.contains(it))
            };
            let error = usage_error(&site, &call).await.filter(counts);
            wrong.extend(error.map(|error| format!("{}: {error}", path.display())));
            count += 1;
        }
    }
    assert!(wrong.is_empty() && count > 100, "of {count}:\n{}", wrong.join("\n"));
}

#[tokio::test]
async fn every_bot_compiles() {
    let mut count = 0;
    for Page { blocks, .. } in Page::all().into_values() {
        let site = Site::embedded();
        for Block { text, .. } in blocks.iter().filter(|block| block.language == "bot") {
            let name = text.lines().next().and_then(|line| line.strip_prefix("# "));
            let name = name.filter(|name| name.ends_with(".bot")).unwrap_or("example.bot");
            site.write_local(name, text);
            assert_eq!(site.json(0, &format!("validate {name}")).await["diagnostics"], json!([]));
            count += 1;
        }
    }
    assert!(count > 5, "{count}");
}

/// What the reference pages take for granted: some bots, and a paused `$RUN` that left a file.
const GIVEN: &str = r#"
for bot in catalog/{nightly,report,pr-review,review} report audit; do
  botferry new $bot
  sed -i 's/^vars:/&\n  depth: int = 1\n  day: string\n  number: string\n  title: string/' $bot/main.bot
done
echo app > app.js
cat > gated.bot <<'END'
schema verdict:
  approved: bool
tool build:
  command: `mkdir dist; echo app > dist/app.js`
human approve:
  output: verdict
workflow w:
  entry: build
  build -> approve -> done
END
RUN=$(botferry launch gated.bot)
botferry runs wait $RUN || test $? = 3
"#;

/// Runs the page's blocks in one shell, as a reader would, after `given`.
async fn follow(site: &Site, page: &str, given: &str, settings: &[(&str, &str)]) {
    let (mut script, printed) = Page::read(&repository().join(page)).script();
    assert!(script.to_lowercase().contains("botferry"), "{page} has nothing to run");
    let ports = ["7420", "7421", "7429"].map(|port| (port, Port::reserve().unwrap()));
    script = Regex::new(r"\b742[019]\b")
        .unwrap()
        .replace_all(&script, |found: &regex::Captures| {
            ports.iter().find(|(port, _)| *port == &found[0]).unwrap().1.number.to_string()
        })
        .into_owned();
    let prelude = "trap 'kill $(jobs -p) 2>/dev/null || :; wait' EXIT; curl() { command curl --fail \"$@\"; }";
    site.write_local("page.sh", format!("set -e; {prelude}\nexec 2>&1\n{given}\n{script}"));
    symlink(repository().join("examples"), site.directory.join("examples")).unwrap();

    let botferry = site.command("");
    let (botferry, mut shell) = (botferry.as_std(), Command::new("bash"));
    let programs = Path::new(botferry.get_program()).parent().unwrap().display();
    shell.env_clear().envs(botferry.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
    shell.envs(settings.iter().copied()).arg("page.sh").current_dir(&*site.directory);
    // A file, since servers that a failed page left behind would hold a pipe open.
    let transcript = site.directory.join("transcript");
    shell.stdin(Stdio::null()).stdout(fs::File::create(&transcript).unwrap()).process_group(0);
    let mut shell = shell.spawn().unwrap();
    let group = Pid::from_raw(shell.id().unwrap() as i32).unwrap();
    let status = timeout(PAGE_TIME_MAX, shell.wait()).await;
    if status.is_err() {
        kill_process_group(group, Signal::KILL).unwrap();
    }
    let transcript = fs::read_to_string(transcript).unwrap();
    assert!(
        status.is_ok_and(|status| status.unwrap().success()),
        "{page}:\n{script}\n{transcript}"
    );
    assert_mentions(transcript, &Vec::from_iter(printed.iter().map(String::as_str)));
}

on_both!(the_first_bot_runs);

async fn the_first_bot_runs(site: Site) {
    follow(&site, "docs/first-bot.md", ":", &[]).await;
}

#[tokio::test]
async fn the_first_scheduler_runs() {
    follow(&Site::embedded(), "docs/first-scheduler.md", ":", &[]).await;
}

#[tokio::test]
async fn the_first_cluster_runs() {
    let cluster = Cluster::shared().await.unwrap();
    let own = [
        ("BOTFERRY_AMQP_URL", &*cluster.amqp_url),
        ("BOTFERRY_MONGO_URL", &cluster.mongo_url),
        ("BOTFERRY_S3_ENDPOINT", &cluster.s3_endpoint),
        ("BOTFERRY_S3_BUCKET", &cluster.bucket),
    ];
    follow(&Site::embedded(), "docs/first-cluster.md", ":", &[&own[..], &AWS_ENV].concat()).await;
}

#[tokio::test]
async fn the_readme_runs() {
    follow(&Site::embedded(), "README.md", ":", &[]).await;
}

#[tokio::test]
async fn the_reference_pages_run() {
    let tenant = "botferry tenants create reports";
    for (page, given) in [
        ("access", ""),
        ("attempts", ""),
        ("audit", ""),
        ("bots", "botferry bots push report; echo more > report/notes"),
        ("cli", ""),
        ("provenance", ""),
        (
            "repositories",
            "git init -q; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a
          sed -i 's/echo .*!\"/date > a/' catalog/review/main.bot
          RUN=$(botferry launch review --repo .); botferry runs wait $RUN",
        ),
        ("retention", ""),
        ("schedules", ""),
        ("secrets", "mkdir .ssh; echo a-token | tee token.txt .ssh/deploy"),
        ("sharing", tenant),
        ("toolchains", ""),
        ("usage", tenant),
        ("webhooks", ""),
    ] {
        follow(&Site::embedded(), &format!("docs/{page}.md"), &format!("{GIVEN}{given}"), &[])
            .await;
    }
    for page in ["docs/api.md", "docs/emergencies.md"] {
        follow(&Site::cluster().await, page, GIVEN, &[]).await;
    }
}
