//! A refused launch says what is wrong and where, and makes no run.

use std::{
    fs::{self, File},
    os::unix::fs::{MetadataExt as _, PermissionsExt as _, symlink},
    process::Command,
};

use botferry_tests::{Printed, Site, assert_mentions, on_both, one_tool, result};
use serde_json::json;

use crate::snapshots::parent_of;

on_both!(
    a_bad_collection_is_refused_with_its_path_and_rule,
    bad_values_are_refused_by_name,
    what_is_not_executed_needs_a_waiver,
);

async fn a_bad_collection_is_refused_with_its_path_and_rule(site: Site) {
    for bot in ["linked", "piped", "heavy", "crowded", "slashed"] {
        site.write(&format!("{bot}/main.bot"), one_tool("echo ran"));
    }
    symlink("main.bot", site.in_catalog("linked/alias")).unwrap();
    assert!(Command::new("mkfifo").arg(site.in_catalog("piped/pipe")).status().unwrap().success());
    for (name, mebibytes) in [("heavy/model.bin", 20), ("heavy/video.bin", 12)] {
        File::create(site.in_catalog(name)).unwrap().set_len(mebibytes << 20).unwrap();
    }
    (0..4096).for_each(|number| site.write(&format!("crowded/many/{number}"), ""));
    site.write(r"slashed/a\b", "");
    site.write("orphan/main.bot", parent_of("absent"));
    site.write("adopter/main.bot", parent_of("linked"));
    site.write("climber/main.bot", parent_of("../outside"));
    site.write_local("outside/main.bot", one_tool("echo outside"));
    site.write("importer/main.bot", format!("import \"../linked/main.bot\"\n{}", parent_of("x")));
    site.write("typo/main.bot", one_tool("echo ran").replace("-> done", "-> dome"));
    site.write("heir/main.bot", parent_of("typo"));
    site.write("binary/main.bot", b"\x89PNG\0\x01");
    site.write("hollow/readme.txt", "");

    let cases: [(&str, &str, &[&str]); 12] = [
        ("linked", "bundle_symlink", &["linked/alias", "link"]),
        ("adopter", "bundle_symlink", &["linked/alias"]),
        ("piped", "bundle_special_file", &["piped/pipe"]),
        ("heavy", "bundle_too_large", &["heavy/model.bin", "heavy/video.bin", "limit"]),
        ("crowded", "bundle_too_many_files", &["crowded", "4096"]),
        ("slashed", "bundle_invalid_path", &["slashed/a", "backslash"]),
        ("orphan", "bot_invalid", &["orphan/main.bot:2", "absent/main.bot"]),
        ("climber", "bot_invalid", &["climber/main.bot:2", "../../outside/main.bot"]),
        ("importer", "bot_invalid", &["importer/main.bot:1", "`..`"]),
        ("typo", "bot_invalid", &["typo/main.bot:7:11", "dome"]),
        ("heir", "bot_invalid", &["typo/main.bot:7:11", "dome"]),
        ("binary", "bot_invalid", &["binary/main.bot", "UTF-8"]),
    ];
    for (bot, code, parts) in cases {
        for bot in [bot.to_owned(), format!("catalog/{bot}")] {
            let refusal = site.json(2, &format!("launch {bot}")).await;
            assert_eq!(refusal["error_code"], code, "{refusal:#}");
            assert_mentions(format!("{} {}", refusal["error"], refusal["hint"]), parts);
        }
    }
    assert_mentions(site.refused("not_a_bot", "launch catalog/hollow").await, &["main.bot"]);
    for bot in ["hollow", "nowhere", "catalog/nowhere", "linked/nowhere.bot"] {
        assert_mentions(site.refused("bot_not_found", &format!("launch {bot}")).await, &[bot]);
    }
    assert_eq!(site.run_count().await, 0);

    fs::remove_file(site.in_catalog("crowded/many/0")).unwrap();
    assert_eq!(result(&site.json(0, "run crowded").await, "step"), "ran");
}

#[tokio::test]
async fn an_unreadable_file_is_refused() {
    let site = Site::embedded();
    site.write("kit/main.bot", one_tool("echo ran"));
    site.write("kit/locked.txt", "");
    let locked = site.in_catalog("kit/locked.txt");
    fs::set_permissions(&locked, fs::Permissions::from_mode(0o000)).unwrap();
    let mut command = site.command("launch kit --json");
    if locked.metadata().unwrap().uid() == 0 {
        // Root reads anything, unless it gives that up.
        let plain = command.into_std();
        command = tokio::process::Command::new("setpriv");
        command.env_clear().envs(plain.get_envs().map(|(name, value)| (name, value.unwrap())));
        command.args(["--inh-caps=-all", "--bounding-set=-dac_override,-dac_read_search"]);
        command.arg(plain.get_program()).args(plain.get_args()).current_dir(&*site.directory);
    }
    let refusal = Printed::by(&mut command).await.exited(2).json();
    assert_eq!(refusal["error_code"], "bundle_unreadable");
    assert_mentions(&refusal["error"], &["kit/locked.txt", "Permission denied"]);
    assert_eq!(site.run_count().await, 0);
}

async fn bad_values_are_refused_by_name(site: Site) {
    let vars = "vars:\n  copies: int = 1\n  tone: string [enum: \"calm\", \"loud\"] = \"calm\"\n";
    site.write("kit/main.bot", one_tool("echo {{vars.copies}} {{vars.tone}}") + vars);
    for (flags, code, name) in [
        ("--var copies=many", "invalid_var", "copies"),
        ("--var copies=1.5", "invalid_var", "copies"),
        ("--var tone=shrill", "invalid_var", "tone"),
        ("--var colour=red", "unknown_var", "colour"),
        ("--preset night", "unknown_preset", "night"),
        ("--budget max_fun=1", "invalid_budget", "max_fun"),
        ("--budget max_duration=soon", "invalid_budget", "max_duration"),
        ("--timeout soon", "invalid_request", "timeout"),
        ("--var-file copies=absent.txt", "local_failure", "absent.txt"),
        ("--var copies", "invalid_usage", "NAME=VALUE"),
    ] {
        assert_mentions(site.refused(code, &format!("run kit {flags}")).await, &[name]);
    }
    assert_eq!(site.run_count().await, 0);
    let run = site.json(0, "run kit --var copies=2500000 --var tone=loud").await;
    assert_eq!(result(&run, "step"), "2500000 loud");
}

async fn what_is_not_executed_needs_a_waiver(site: Site) {
    site.write("boxed/main.bot", one_tool("echo ran") + "  sandbox:\n    image: \"node:22\"\n");
    site.write("boxed/devbox.json", "{}");
    let report = site.json(0, "validate catalog/boxed").await;
    assert_mentions(&report["unsupported"], &["sandbox", "devbox"]);

    let refusal = site.json(2, "run boxed --without devbox").await;
    assert_eq!(refusal["error_code"], "unsupported_feature");
    assert_mentions(&refusal["error"], &["`sandbox`", "boxed/main.bot:8"]);
    assert_mentions(&refusal["hint"], &["--without sandbox"]);
    assert_eq!(site.run_count().await, 0);

    let run = site.json(0, "run boxed --without devbox --without sandbox").await;
    assert_eq!(
        (&run["quality"], &run["without"]),
        (&json!("degraded"), &json!(["devbox", "sandbox"]))
    );

    site.write("plain/main.bot", one_tool("echo ran"));
    assert_eq!(site.json(0, "run plain --without sandbox").await["quality"], "full");
    let lenient = "tool step:\n  postcondition: `exit 1`\n  policy: best_effort\n";
    site.write("plain/main.bot", one_tool("echo ran").replace("tool step:\n", lenient));
    assert_eq!(site.json(0, "run plain").await["quality"], "degraded");
}
