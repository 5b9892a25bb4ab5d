//! What a tool cannot reach, through a real runner with its default settings.

use std::fs;

use botferry_harness::AWS_ENV;

use crate::stage::*;

#[tokio::test]
async fn a_tool_reaches_neither_another_run_nor_its_runner() {
    let stage = Stage::new().await;
    let credentials = stage.cluster.directory.join("credentials");
    fs::write(&credentials, "[default]\n").unwrap();
    let settings = [("AWS_SHARED_CREDENTIALS_FILE", credentials.to_str().unwrap())];
    let mut runner = stage.runner_with(&settings).await;
    let keep = "echo private > file; ask neighbour $$; cat file";
    let neighbour_id = stage.launch_chain(&[("neighbour", keep)]).await;
    let neighbour = stage.held("neighbour").await;

    let neighbour_pid = neighbour.call.note.trim_start_matches("neighbour ");
    let site = attempt_directories(runner.scratch()).remove(0);
    let (file, layer) = (site.join("workspace/file"), cached_layers(runner.scratch()).remove(0));
    let its_bot = site.join("collection/neighbour/main.bot");
    assert!(file.exists() && its_bot.exists());
    let [file, layer, its_bot, credentials] =
        [&file, &layer, &its_bot, &credentials].map(|path| path.display());
    let runner_pid = runner.id();
    let forbidden = [
        format!("cat {file}"),
        format!("echo changed >> {file}"),
        format!("rm {file}"),
        format!("ln {file} link"),
        format!("cat {its_bot}"),
        format!("cat {layer}"),
        format!("echo changed >> {layer}"),
        format!("cat {credentials}"),
        format!("cat /proc/{runner_pid}/environ"),
        format!("cat /proc/{neighbour_pid}/environ"),
        format!("cat /proc/{neighbour_pid}/cwd/file"),
        format!("kill -KILL {runner_pid}"),
        format!("kill -KILL {neighbour_pid}"),
        "cat /proc/$PPID/environ".to_owned(),
        "kill -KILL $PPID".to_owned(),
        "echo changed >> $BUNDLE_DIR/main.bot".to_owned(),
    ];
    let allowed =
        ["echo a > own && cat own", "cat $BUNDLE_DIR/main.bot", "touch $HOME/a $TMPDIR/a"];
    let tries = forbidden.iter().map(String::as_str).chain(allowed);
    let tries = tries.map(|each| format!("if ({each}) >/dev/null; then tell '{each}'; fi; "));
    let run_id = stage.launch_chain(&[("curious", &(String::from_iter(tries) + "env"))]).await;

    let run = stage.settles(&run_id, "completed").await;
    assert_eq!(stage.witness.notes()[1..], allowed);
    let environment = result(&run, "curious");
    assert!(environment.contains("BOTFERRY_OPERATION_KEY="));
    let names = AWS_ENV.map(|(name, _)| name);
    for name in names.into_iter().chain(["BOTFERRY_MONGO_URL", "BOTFERRY_AMQP_URL"]) {
        assert!(!environment.contains(name), "{environment}");
    }
    assert!(runner.is_running());
    neighbour.release().await;
    assert_eq!(result(&stage.settles(&neighbour_id, "completed").await, "neighbour"), "private");
}

#[tokio::test]
async fn a_run_finds_nothing_that_the_last_run_of_its_bot_did_to_its_directories() {
    let stage = Stage::new().await;
    let _runner = stage.runner().await;
    let places = "$PWD $HOME $TMPDIR $PROJECT_SCRATCH_DIR";
    let look = format!("find {places} -printf '%m,'; stat -c %a .. $BUNDLE_DIR/..");
    let deeds = ["true", "true", "touch a", "true", "touch $HOME/a", "true", "chmod 711 $TMPDIR"];
    let deeds = deeds.into_iter().chain(["true", "chmod 711 .. $BUNDLE_DIR/..", "true"]);
    let turns = deeds.clone().enumerate().map(|(turn, deed)| format!("{turn}) {deed};; "));
    let counter = stage.cluster.directory.join("turn");
    let act = format!("case $(cat {}) in {} esac", counter.display(), String::from_iter(turns));
    stage.bot("same", &chain(&[("look", &format!("{look}; {{ {act}; }} 2>/dev/null; true"))]));

    let mut views = Vec::new();
    for turn in 0..deeds.count() {
        fs::write(&counter, turn.to_string()).unwrap();
        let run = stage.settles(&stage.launch("same").await, "completed").await;
        views.push(result(&run, "look").to_owned());
    }
    assert_eq!(views[0].matches(',').count(), 4);
    assert!(views.iter().all(|view| *view == views[0]), "{views:?}");
}
