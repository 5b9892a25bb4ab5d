//! Stored secrets: their commands, the way to a bot's tools, and the rotation of their key.

use std::{fs::File, os::unix::fs::PermissionsExt as _};

use botferry_harness::{Api, Cluster, Reply, SECRETS_KEY, Server, Signal};
use botferry_tests::{Gate, Printed, Site, assert_mentions, column, id, one_tool, result};
use reqwest::Method;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use crate::webhooks::standard_signature;

botferry_tests::on_both!(
    a_secret_is_set_listed_and_removed_but_never_shown,
    a_value_is_data_wherever_it_stands,
    a_file_is_found_by_reference_variable_and_usual_path,
    a_missing_secret_refuses_launches_and_resumes,
    a_child_has_only_what_it_declares,
);

const NEW_KEY: &str = "YW5vdGhlciBrZXkgZm9yIHRlc3RzLCAzMiBieXRlcy4=";
const AWKWARD: &str = "it's \"$(echo run)\" `echo run` \\n * é\n  second line; echo run";

/// What `sha256sum` prints for its input. A tool can show in this way what it was given.
fn digest(value: &str) -> String {
    format!("{}  -", hex::encode(Sha256::digest(value)))
}

fn with_token(command: &str) -> String {
    one_tool(command) + "secrets:\n  token:\n"
}

async fn put(api: &Api, name: &str, value: &str) -> Reply {
    let request = api.request(Method::PUT, &format!("/api/secrets/{name}"));
    Reply::to(request.json(&json!({"value": value}))).await.unwrap()
}

async fn a_secret_is_set_listed_and_removed_but_never_shown(site: Site) {
    site.write_local("as saved", "\u{feff}from-a-pipe\r\n");
    let mut set = site.command("secrets set token");
    Printed::by(set.stdin(File::open(site.directory.join("as saved")).unwrap())).await.exited(0);
    site.write("bot/main.bot", with_token(r#"printf %s "$TOKEN" | sha256sum"#));
    assert_eq!(result(&site.json(0, "run bot").await, "step"), digest("from-a-pipe"));

    let largest = "x".repeat(64 << 10);
    site.set_secret("LARGEST", &largest).await;
    for (value, flaw) in
        [(largest + "x", "65536"), ("abc".into(), "4 bytes"), ("a\0bc".into(), "NUL")]
    {
        site.write_local("bad", value);
        assert_mentions(
            site.refused("invalid_request", "secrets set bad --file bad").await,
            &[flaw],
        );
    }
    site.refused("invalid_request", "secrets set webhook/x --file value").await;

    let first = site.json(0, "secrets list --limit 1").await;
    assert_eq!(column(&first["secrets"], "name"), ["LARGEST"]);
    let cursor = first["next_cursor"].as_str().unwrap();
    let rest = site.json(0, &format!("secrets list --cursor {cursor}")).await;
    assert_eq!(column(&rest["secrets"], "name"), ["token"]);
    site.text(0, "secrets rm token").await;
    site.refused("secret_not_found", "secrets rm token").await;
    let audit = site.json(0, "audit list --target token").await;
    assert_eq!(column(&audit["audit"], "action"), ["secret.removed", "secret.set"]);
    assert!(!format!("{rest}{audit}").contains("from-a-pipe"));
}

async fn a_value_is_data_wherever_it_stands(site: Site) {
    site.set_secret("token", AWKWARD).await;
    let bot = r#"dsl: 2
secrets:
  token:
  renamed:
    value: "${NOT_SET:-written down}"
    env: OTHER
vars:
  outside: string = ""
tool shell:
  command: |
    for word in {{secrets.token}} "{{secrets.token}}" '{{secrets.token}}' "$TOKEN" "${TOKEN}" "${TOKEN:-none}" "$(cat <<END
    {{secrets.token}}
    END
    )"; do printf %s "$word" | sha256sum; done | uniq
tool python:
  language: python
  script: |
    import hashlib
    print(hashlib.sha256({{secrets.token}}.encode()).hexdigest() + "  -")
tool mapped:
  command: `printf %s {{input.header}} | sha256sum`
tool written:
  command: `printf %s "$OTHER" | sha256sum; echo "$OTHER"`
tool forged:
  command: `printf %s {{vars.outside}} | sha256sum`
compute stand_in:
  expr:
    text: "input.text"
workflow w:
  entry: shell
  shell -> python
  python -> mapped with { header: "Bearer {{secrets.token}}" }
  mapped -> written -> forged
  forged -> stand_in with { text: "{{secrets.token}}" }
  stand_in -> done
"#;
    site.write("bot/main.bot", bot);
    let run = site.json(0, "run bot").await;
    assert_eq!([result(&run, "shell"), result(&run, "python")], [&digest(AWKWARD); 2]);
    assert_eq!(result(&run, "mapped"), digest(&format!("Bearer {AWKWARD}")));
    assert_eq!(result(&run, "written"), digest("written down") + "\n***");

    let stand_in = run["outputs"]["stand_in"]["text"].as_str().unwrap();
    assert!(stand_in.starts_with("__SECRET_token_"), "{stand_in}");
    let second = site.json(0, &format!("run bot --var outside={stand_in}")).await;
    assert_eq!(result(&second, "forged"), digest(stand_in));
}

async fn a_file_is_found_by_reference_variable_and_usual_path(site: Site) {
    let command = r#"test -n "$FORGE_TOKEN" || { echo "absent: [{{secrets.forge_token}}]"; exit; }
for path in {{secrets.forge_token}} {{secrets.forge_token.path}} "$FORGE_TOKEN" /run/iterion/secrets/forge_token; do
  sha256sum < "$path"
done | uniq
stat -c %a "$FORGE_TOKEN"
case $FORGE_TOKEN in "$PROJECT_DIR"/*) echo in the workspace;; esac"#;
    let declared = "secrets:\n  forge_token:\n    as: file\n    optional: true\n";
    site.write("bot/main.bot", one_tool(command) + declared);
    assert_eq!(result(&site.json(0, "run bot").await, "step"), "absent: []");
    let content = "first line\r\nsecond line\r\n";
    site.set_secret("forge_token", content).await;
    assert_eq!(result(&site.json(0, "run bot").await, "step"), digest(content) + "\n400");
    assert!(site.attempts_in_scratch().is_empty());

    site.write("bot/main.bot", one_tool("true") + declared + "    mount_path: \"/etc/token\"\n");
    assert_mentions(site.refused("unsupported_feature", "run bot").await, &["secret-mounts"]);
}

async fn a_missing_secret_refuses_launches_and_resumes(site: Site) {
    site.write("bot/main.bot", with_token("test $TOKEN = the-right-one") + "  other:\n");
    assert_mentions(site.refused("secret_missing", "run bot").await, &["`other`, `token`"]);
    assert_eq!(site.run_count().await, 0);
    site.set_secret("other", "whatever").await;
    site.set_secret("token", "a-wrong-one").await;
    let failed = site.json(1, "run bot").await;
    site.text(0, "secrets rm token").await;
    for verb in ["resume", "retry", "replay", "fork"] {
        let refusal = site.refused("secret_missing", &format!("runs {verb} {}", id(&failed))).await;
        assert_mentions(refusal, &["`token`"]);
    }
    site.set_secret("token", "the-right-one").await;
    site.json(0, &format!("runs resume {}", id(&failed))).await;

    site.write("bot/main.bot", one_tool("true") + "secrets:\n  late: \"${NOT_SET}\"\n");
    let failed = site.json(1, "run bot").await;
    assert_mentions(&failed["reason"], &["SECRET_MISSING", "`late`", "BOTFERRY_TOOLS_ENV"]);
}

async fn a_child_has_only_what_it_declares(site: Site) {
    let look = r#"echo "${PARENTS:+parents} ${OWN:+own} ${UNDECLARED:+undeclared}" $(cd "$PROJECT_DIR/../secrets"; find . -type f -printf '%f\n')"#;
    let parent = format!(
        "dsl: 2\nsecrets:\n  parents:\n  parents_file:\n    as: file\ntool before:\n  command: `{look}`\n\
         subbot child:\n  source: \"child.bot\"\ntool after:\n  command: `{look}`\n\
         workflow w:\n  entry: before\n  before -> child -> after -> done\n"
    );
    site.write("bot/main.bot", parent);
    site.write("bot/child.bot", one_tool(look) + "secrets:\n  own:\n    as: file\n");
    for name in ["parents", "parents_file", "undeclared"] {
        site.set_secret(name, &format!("value of {name}")).await;
    }
    assert_mentions(site.refused("secret_missing", "run bot").await, &["`own`"]);
    site.set_secret("own", "value of own").await;
    let run = site.json(0, "run bot").await;
    assert_eq!([result(&run, "before"), result(&run, "after")], ["parents   parents_file"; 2]);
    assert_eq!(result(&site.child_of(&run).await, "step"), "own  own");
}

#[tokio::test]
async fn declarations_are_bounded_and_each_has_a_variable_of_its_own() {
    let site = Site::embedded();
    let declare = |count: usize, properties: &str| {
        let secrets = (0..count).map(|number| format!("  s{number}:\n    {properties}\n"));
        site.write("bot/main.bot", one_tool("true") + "secrets:\n" + &String::from_iter(secrets));
    };
    declare(100, "optional: true");
    site.json(0, "run bot").await;
    declare(101, "optional: true");
    assert_mentions(site.refused("invalid_request", "run bot").await, &["limit of 100"]);

    let largest = format!("value: \"{}\"", "x".repeat(64 << 10));
    declare(8, &largest);
    site.json(0, "run bot").await;
    declare(9, &largest);
    assert_mentions(&site.json(1, "run bot").await["reason"], &["512 KiB"]);

    for (variable, flaw) in
        [("PATH", "reserved"), ("SAME", "another secret's"), ("\"a b\"", "no name")]
    {
        declare(2, &format!("env: {variable}"));
        assert_mentions(site.refused("bot_invalid", "run bot").await, &[flaw]);
    }
}

#[tokio::test]
async fn neither_another_tenant_nor_another_run_has_a_secret() {
    let (site, gate) = (Site::cluster().await, Gate::open().await);
    site.set_secret("token", "the-default-tenants").await;
    site.set_secret("file", "the-default-tenants").await;
    let holder = with_token(&format!(": {{{{secrets.token}}}}; {}", gate.visit("$$ $FILE $0")));
    site.write("holder/main.bot", holder + "  file:\n    as: file\n");
    site.text(0, "tenants create other").await;
    site.refused("secret_missing", "run holder --tenant other").await;
    assert_eq!(site.json(0, "secrets list --tenant other").await["secrets"], json!([]));

    site.text(0, "launch holder").await;
    let visitor = gate.visitor().await;
    let (process, files) = visitor.said.split_once(' ').unwrap();
    let look = format!("cat {files} /proc/{process}/{{environ,cmdline}} | tr '\\0' ' '");
    site.write("sibling/main.bot", one_tool(&look));
    let run = site.json(0, "run sibling").await;
    assert_eq!(result(&run, "step"), format!("bash {}", files.split_once(' ').unwrap().1));
}

#[tokio::test]
async fn an_embedded_store_makes_a_private_key_that_tools_cannot_read() {
    let site = Site::embedded();
    let key = site.directory.join("store/store/secrets.key");
    site.write("bot/main.bot", with_token(&format!("cat '{}' || echo hidden", key.display())));
    site.text(0, "secrets list").await;
    assert!(!key.exists());
    site.set_secret("token", "some value").await;
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(result(&site.json(0, "run bot").await, "step"), "hidden");
}

/// A publisher and a runner, with this key and these former ones.
async fn release(cluster: &Cluster, key: &str, former: &str) -> [Server; 2] {
    let [publisher, runner] = [cluster.publisher(), cluster.runner()].map(|server| {
        let server = server.unwrap().env("BOTFERRY_SECRETS_KEY", key);
        server.env("BOTFERRY_SECRETS_FORMER_KEYS", former).start()
    });
    tokio::try_join!(publisher, runner).unwrap().into()
}

async fn stop(servers: impl IntoIterator<Item = Server>) {
    for mut server in servers {
        server.signal(Signal::TERM);
        server.exited().await.unwrap();
    }
}

fn launch() -> Value {
    json!({"source": with_token(r#"printf %s "$TOKEN" | sha256sum"#)})
}

async fn assert_token_is(publisher: &Server, value: &str) {
    assert_eq!(result(&publisher.api().run(&launch()).await.unwrap(), "step"), digest(value));
}

async fn rotate(publisher: &Server) -> Value {
    publisher.api().post("/api/secrets-key/rotate", &json!({})).await.unwrap().body
}

#[tokio::test]
async fn a_rolling_rotation_leaves_no_process_unable_to_open_a_value() {
    let cluster = Cluster::shared().await.unwrap();
    let old = release(&cluster, SECRETS_KEY, "").await;
    old[0].api().post("/api/tenants", &json!({"name": "other"})).await.unwrap().success().unwrap();
    let of_other = old[0].api().request(Method::PUT, "/api/secrets/theirs");
    let of_other =
        of_other.header("Botferry-Tenant", "other").json(&json!({"value": "their value"}));
    assert_eq!(Reply::to(of_other).await.unwrap().status, 204);

    // What a new publisher stores during the rollout, an old publisher and runner can open.
    let [publisher, runner] = release(&cluster, NEW_KEY, SECRETS_KEY).await;
    stop([runner]).await;
    assert_eq!(put(publisher.api(), "token", "set in between").await.status, 204);
    assert_token_is(&old[0], "set in between").await;
    assert_mentions(rotate(&publisher).await, &["rollout_refused", "lacks the key"]);

    stop(old).await;
    let rotated = rotate(&publisher).await;
    assert_eq!((&rotated["resealed"], &rotated["unreadable"]), (&json!(2), &json!([])));
    assert_eq!(rotate(&publisher).await["resealed"], 0);
    stop([publisher]).await;

    let new = release(&cluster, NEW_KEY, "").await;
    assert_token_is(&new[0], "set in between").await;
    let listed = new[0].api().get("/api/secrets").await.unwrap().body;
    assert_eq!(listed["secrets"][0]["key"], rotated["key"]);
}

#[tokio::test]
async fn a_rotation_reseals_the_secrets_of_webhooks_and_callbacks() {
    let cluster = Cluster::shared().await.unwrap();
    let old = release(&cluster, SECRETS_KEY, "").await;
    let hook =
        json!({"name": "hook", "format": "standard", "launch": {"source": one_tool("true")}});
    let hook = old[0].api().post("/api/webhooks", &hook).await.unwrap().body;
    let signing = old[0].api().get("/api/callback-secret").await.unwrap().body;
    stop(old).await;
    let both = release(&cluster, NEW_KEY, SECRETS_KEY).await;
    assert_eq!(rotate(&both[0]).await["resealed"], 2);
    stop(both).await;

    let [publisher, _runner] = release(&cluster, NEW_KEY, "").await;
    assert_eq!(publisher.api().get("/api/callback-secret").await.unwrap().body, signing);
    let now = jiff::Timestamp::now().as_second().to_string();
    let signature = standard_signature(hook["secret"].as_str().unwrap(), "a", &now, "{}");
    let delivery = publisher.api().request(Method::POST, "/api/hooks/default/hook").body("{}");
    let delivery = delivery.header("webhook-id", "a").header("webhook-timestamp", now);
    let reply = Reply::to(delivery.header("webhook-signature", signature)).await.unwrap();
    assert_eq!(reply.body["outcome"], "launched");
}

#[tokio::test]
async fn a_missing_wrong_or_lost_key_is_named_with_the_fix() {
    let cluster = Cluster::shared().await.unwrap();
    let [keyless, runner] = release(&cluster, "", "").await;
    let plain = keyless.api().run(&json!({"source": one_tool("echo fine")})).await.unwrap();
    assert_eq!(result(&plain, "step"), "fine");
    let refusal = put(keyless.api(), "token", "some value").await.body;
    assert_mentions(refusal, &["secrets_key_missing", "BOTFERRY_SECRETS_KEY", "openssl rand"]);

    let publisher = cluster.start_publisher().await.unwrap();
    assert_eq!(put(publisher.api(), "token", "some value").await.status, 204);
    let failed = publisher.api().run(&launch()).await.unwrap();
    assert_mentions(&failed["reason"], &["SECRETS_KEY_MISSING", "every publisher and runner"]);
    stop([publisher, keyless, runner]).await;

    let [publisher, _runner] = release(&cluster, NEW_KEY, "").await;
    let refusal = publisher.api().post("/api/runs", &launch()).await.unwrap().body;
    assert_mentions(refusal, &["secrets_key_wrong", "BOTFERRY_SECRETS_FORMER_KEYS"]);
    assert_mentions(
        put(publisher.api(), "token", "a new value").await.body,
        &["secrets_key_wrong"],
    );
    assert_eq!(rotate(&publisher).await["unreadable"], json!(["default/bots/token"]));
    assert_eq!(put(publisher.api(), "token", "a new value").await.status, 204);
    assert_token_is(&publisher, "a new value").await;
}
