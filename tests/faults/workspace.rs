//! A run's files follow it from runner to runner, and can be fetched afterwards.

use std::fs;

use serde_json::json;

use crate::stage::*;

/// Every entry's name, kind, mode, time and link target, and every file's digest.
const FINGERPRINT: &str = "{ find . -mindepth 1 -printf '%p %y %m %T@ %l\\n'; \
     find . -type f -exec sha256sum {} +; } | sort | sha256sum";

#[tokio::test]
async fn recovery_brings_back_exactly_the_files_of_the_last_checkpoint() {
    let stage = Stage::new().await;
    let mut doomed = stage.short_lived_runner().await;
    let create = "mkdir -p 'a b/é' empty old; head -c 3000000 /dev/urandom > big; \
         echo x > 'a b/é/f'; echo gone > old/f; echo run > tool; chmod 750 tool; ln -s nowhere link";
    let edit = format!("rm -r old; echo more >> big; mv tool moved; tell before $({FINGERPRINT})");
    let spoil = format!(
        "seen=$({FINGERPRINT}); rm -r big empty; echo half > stray; touch $HOME/h $TMPDIR/t; \
         ask after $seen"
    );
    let spoil = format!("test ! -e $HOME/h -a ! -e $TMPDIR/t || exit 9; {spoil}");
    let run_id =
        stage.launch_chain(&[("create", create), ("edit", &edit), ("spoil", &spoil)]).await;
    let _interrupted = stage.held("after").await;
    let _heir = stage.runner().await;

    doomed.kill();
    stage.held("after").await.release().await;

    stage.settles(&run_id, "completed").await;
    let notes = stage.witness.notes();
    let after = notes[0].replace("before", "after");
    assert_eq!(notes[1..], [after.clone(), after]);
}

#[tokio::test]
async fn rebuildable_directories_stay_behind_and_the_run_says_so() {
    let stage = Stage::new().await;
    let _runner = stage.runner().await;
    let install = "mkdir -p web/node_modules; truncate -s 3G web/node_modules/huge; touch web/app";
    let steps = [
        ("install", install),
        ("build", "mkdir web/dist"),
        ("list", "ask list $(find web | sort)"),
    ];
    let bundle = stage.bot("web", &chain(&steps));
    std::fs::write(bundle.join("manifest.yaml"), "rebuildable: [web/dist]\n").unwrap();
    let run_id = stage.launch_with(json!({"bot": "web", "rebuildable": ["node_modules"]})).await;
    let before = stage.held("list").await;
    assert_eq!(
        before.call.note,
        "list web web/app web/dist web/node_modules web/node_modules/huge"
    );

    stage.steer(&run_id, "pause").await;
    stage.settles(&run_id, "paused").await;
    stage.steer(&run_id, "resume").await;

    let after = stage.held("list").await;
    assert_eq!(after.call.note, "list web web/app");
    after.release().await;
    stage.settles(&run_id, "completed").await;
    assert_eq!(stage.notices(&run_id).await, ["REBUILDABLE_ABSENT"]);
}

#[tokio::test]
async fn runs_files_lists_and_downloads_what_a_run_left() {
    let stage = Stage::new().await;
    let runner = stage.runner().await;
    let write = "mkdir out; seq 400000 > 'out/naïve 100%.txt'; printf '\\0\\377' > raw; exit 3";
    let run_id = stage.launch_chain(&[("write", write)]).await;
    stage.settles(&run_id, "failed").await;
    drop(runner);

    let listing = document(&stage.cli(&["runs", "files", &run_id, "--json"]).await, 0);
    let paths = listing["files"].as_array().unwrap().iter().map(|file| text(&file["path"]));
    assert_eq!(Vec::from_iter(paths), ["out", "out/naïve 100%.txt", "raw"]);
    assert_eq!(stage.cli(&["runs", "files", &run_id, "raw"]).await.stdout, b"\0\xff");
    let fetch = ["runs", "files", &run_id, "out/naïve 100%.txt", "--output", "copy"];
    assert!(stage.cli(&fetch).await.status.success());
    let numbers: String = (1..=400_000).map(|number| format!("{number}\n")).collect();
    assert!(fs::read_to_string(stage.cluster.directory.join("copy")).unwrap() == numbers);
    assert_eq!(stage.cli(&["runs", "files", &run_id, "absent"]).await.status.code(), Some(2));
}
