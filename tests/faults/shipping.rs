//! The ways in which shipping code to workers goes wrong in the field.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt as _,
    path::{Path, PathBuf},
    time::SystemTime,
};

use botferry_harness::{Directory, Proxy, Service, Witness, embedded_cli, until};
use serde_json::Value;

use crate::stage::*;

/// Too large and too random to ride in a message.
fn write_payload(bundle: &Path) {
    let mut random = fastrand::Rng::with_seed(1);
    let payload: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(2 << 20).collect();
    fs::write(bundle.join("payload"), payload).unwrap();
}

#[tokio::test]
async fn two_runners_on_one_scratch_give_each_attempt_its_own_copy() {
    let stage = Stage::new().await;
    let scratch = stage.cluster.directory.join("volume");
    let settings = [("BOTFERRY_SCRATCH", scratch.to_str().unwrap()), ("BOTFERRY_SLOTS", "1")];
    let _runners = [stage.runner_with(&settings).await, stage.runner_with(&settings).await];
    let read = "echo $BOTFERRY_RUN_ID > id; ask read $BUNDLE_DIR; cat id $BUNDLE_DIR/data";
    fs::write(stage.bot("read", &chain(&[("read", read)])).join("data"), "sound").unwrap();
    let (one_id, one) = (stage.launch("read").await, stage.held("read").await);
    let (other_id, other) = (stage.launch("read").await, stage.held("read").await);

    let ones_data = Path::new(one.call.note.trim_start_matches("read ")).join("data");
    fs::set_permissions(&ones_data, Permissions::from_mode(0o644)).unwrap();
    fs::write(&ones_data, "spoilt").unwrap();
    one.release().await;
    let one = stage.settles(&one_id, "completed").await;
    other.release().await;
    let other = stage.settles(&other_id, "completed").await;

    assert_eq!(result(&one, "read"), format!("{one_id}\nspoilt"));
    assert_eq!(result(&other, "read"), format!("{other_id}\nsound"));
    assert_ne!(one["attempts"][0]["runner"], other["attempts"][0]["runner"]);
}

#[tokio::test]
async fn neither_an_interrupted_download_nor_a_damaged_entry_poisons_the_cache() {
    let stage = Stage::new().await;
    let link = Proxy::to(&stage.cluster.s3_endpoint).await.unwrap();
    let settings = [("BOTFERRY_S3_ENDPOINT", link.url()), ("BOTFERRY_LEASE", SHORT_LEASE)];
    let mut doomed = stage.runner_with(&settings).await;
    let scratch = doomed.scratch().to_owned();
    write_payload(&stage.bot("heavy", &chain(&[("sum", "cksum < $BUNDLE_DIR/payload")])));

    link.swallow_replies_beyond(1 << 20);
    let run_id = stage.launch("heavy").await;
    link.swallowing().await.unwrap();
    doomed.kill();
    assert!(cached_layers(&scratch).is_empty());
    let _restarted = stage.runner_with(&[("BOTFERRY_SCRATCH", scratch.to_str().unwrap())]).await;
    let sum = result(&stage.settles(&run_id, "completed").await, "sum").to_owned();
    assert!(sum.ends_with(" 2097152"), "{sum}");

    let entry = cached_layers(&scratch).remove(0);
    let sound = fs::read(&entry).unwrap();
    let mut flipped = sound.clone();
    flipped[1 << 20] ^= 1;
    for damaged in [&flipped[..], &sound[..1 << 20], &[]] {
        fs::write(&entry, damaged).unwrap();
        fs::remove_dir_all(scratch.join("trees")).unwrap();
        let run = stage.settles(&stage.launch("heavy").await, "completed").await;
        assert_eq!(result(&run, "sum"), sum);
        assert!(fs::read(&entry).unwrap() == sound, "the entry was not healed");
    }
}

fn spare_trees(scratch: &Path) -> Vec<PathBuf> {
    let list = |directory: PathBuf| fs::read_dir(directory).into_iter().flatten().flatten();
    list(scratch.join("trees")).flat_map(|shelf| list(shelf.path())).map(|it| it.path()).collect()
}

#[tokio::test]
async fn a_tree_serves_the_next_attempt_only_if_nothing_has_touched_it() {
    let stage = Stage::new().await;
    let runner = stage.runner().await;
    let read =
        "ask read $BUNDLE_DIR; cd $BUNDLE_DIR; stat -c '%i %z' data; stat -c %a data; cat data";
    fs::write(stage.bot("read", &chain(&[("read", read)])).join("data"), "sound").unwrap();
    let spoil = |tree: &Path| {
        let modified = tree.join("data").metadata().unwrap().modified().unwrap();
        fs::set_permissions(tree.join("data"), Permissions::from_mode(0o644)).unwrap();
        fs::write(tree.join("data"), "wrong").unwrap();
        fs::set_permissions(tree.join("data"), Permissions::from_mode(0o444)).unwrap();
        File::open(tree.join("data")).unwrap().set_modified(modified).unwrap();
    };
    let attempt = async |meanwhile: &dyn Fn(&Path)| {
        let (run_id, held) = (stage.launch("read").await, stage.held("read").await);
        let tree = PathBuf::from(held.call.note.trim_start_matches("read "));
        assert!(spare_trees(runner.scratch()).is_empty());
        meanwhile(&tree);
        held.release().await;
        let run = stage.settles(&run_id, "completed").await;
        assert!(!tree.exists());
        result(&run, "read").to_owned()
    };

    let first = attempt(&|_| {}).await;
    assert!(first.ends_with("\n444\nsound"), "{first}");
    assert_eq!(attempt(&|_| {}).await, first, "the tree was not used again");
    spoil(&spare_trees(runner.scratch())[0]);
    assert!(attempt(&|_| {}).await.ends_with("\n444\nsound"));
    assert!(attempt(&spoil).await.ends_with("\n444\nwrong"));
    assert!(attempt(&|_| {}).await.ends_with("\n444\nsound"));
}

#[tokio::test]
async fn tars_and_spare_trees_share_the_limit_of_the_cache() {
    let stage = Stage::new().await;
    let runner = stage.runner_with(&[("BOTFERRY_CACHE_BYTES", &(10 << 20).to_string())]).await;
    for number in 0..6 {
        let name = format!("heavy{number}");
        write_payload(&stage.bot(&name, &chain(&[(&name, "true")])));
        stage.settles(&stage.launch(&name).await, "completed").await;
    }

    // Four payloads fit, of which two may be trees.
    let held = || (cached_layers(runner.scratch()).len(), spare_trees(runner.scratch()).len());
    until("the cache to be trimmed", || async { (held() == (2, 2)).then_some(()) }).await.unwrap();
}

#[tokio::test]
async fn a_recovered_run_takes_every_file_and_child_from_its_snapshot() {
    let stage = Stage::new().await;
    let release = |version: &str| {
        let parent =
            chain(&[("gate", "ask gate"), ("last", "tell parent $(cat $BUNDLE_DIR/data)")]);
        let parent = parent.replace("gate -> last", "gate -> child\n  child -> last");
        let parent = format!("subbot child:\n  source: \"../child/main.bot\"\n\n{parent}");
        let child = chain(&[("only", &format!("tell child {version} $(cat $BUNDLE_DIR/data)"))]);
        for (name, source) in [("parent", parent), ("child", child)] {
            fs::write(stage.bot(name, &source).join("data"), version).unwrap();
        }
    };
    release("old");
    let mut doomed = stage.short_lived_runner().await;
    let run_id = stage.launch("parent").await;
    let _interrupted = stage.held("gate").await;

    release("new");
    doomed.kill();
    let _heir = stage.runner().await;
    stage.held("gate").await.release().await;
    stage.settles(&run_id, "completed").await;
    let next_id = stage.launch("parent").await;
    stage.held("gate").await.release().await;
    stage.settles(&next_id, "completed").await;

    let notes = stage.witness.notes();
    assert_eq!(notes[2..], ["child old old", "parent old", "gate", "child new new", "parent new"]);
}

#[tokio::test]
async fn a_run_moves_between_runners_through_seaweedfs_too() {
    let store = Service::seaweedfs().await.unwrap();
    let stage = Stage::on(&shared().with_s3(store.url())).await;
    let mut leaving = stage.runner().await;
    write_payload(&stage.bot("heavy", &chain(&THREE_STEPS)));
    let run_id = stage.launch("heavy").await;
    let _interrupted = stage.held("second").await;

    stage.steer(&run_id, "pause").await;
    stage.settles(&run_id, "paused").await;
    leaving.kill();
    let _heir = stage.runner().await;
    stage.steer(&run_id, "resume").await;

    stage.finishes_three_steps(&run_id, stage.held("second").await).await;
    let trail = stage.cli(&["runs", "files", &run_id, "trail"]).await;
    assert_eq!(trail.stdout, b"first\nsecond\nthird\n");
}

/// A bundle named `bot` with these further files, in a directory of its own.
fn bundle(witness: &Witness, files: &[&str]) -> Directory {
    let home = Directory::new().unwrap();
    write_bot(&home.join("bot"), witness, &chain(&THREE_STEPS));
    for file in files {
        let path = home.join("bot").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, file).unwrap();
    }
    home
}

async fn freeze(home: &Path, status: i32) -> Value {
    let output = embedded_cli(home).unwrap().args(["freeze", "./bot", "--json"]).output().await;
    document(&output.unwrap(), status)
}

#[tokio::test]
async fn a_digest_counts_only_paths_bytes_and_the_executable_bit() {
    let witness = Witness::start().await.unwrap();
    let (one, other) = (bundle(&witness, &["a", "b"]), bundle(&witness, &["b", "a"]));
    let file = File::open(other.join("bot/a")).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    file.set_permissions(Permissions::from_mode(0o600)).unwrap();
    let digest = freeze(&one, 0).await["digest"].clone();

    assert_eq!(freeze(&other, 0).await["digest"], digest);
    file.set_permissions(Permissions::from_mode(0o700)).unwrap();
    assert_ne!(freeze(&other, 0).await["digest"], digest);
}

#[tokio::test]
async fn every_exclusion_is_listed_with_its_rule() {
    let files = [".git/HEAD", "lib/node_modules/x", "lib/x_test.go", ".hidden"];
    let frozen = freeze(&bundle(&Witness::start().await.unwrap(), &files), 0).await;

    let excluded = frozen["excluded"].as_array().unwrap().iter();
    let excluded = excluded.map(|each| format!("{} {}", text(&each["path"]), text(&each["rule"])));
    let expected = [
        "bot/.git generated_directory",
        "bot/lib/node_modules generated_directory",
        "bot/lib/x_test.go go_test",
    ];
    assert_eq!(sorted(excluded.collect()), expected);
    assert!(frozen["files"].as_array().unwrap().iter().any(|file| file["path"] == "bot/.hidden"));
}

#[tokio::test]
async fn a_size_refusal_names_the_limit_the_total_and_the_largest_files() {
    let home = bundle(&Witness::start().await.unwrap(), &[]);
    for (name, mebibytes) in [("model.bin", 30), ("video.mp4", 10)] {
        File::create(home.join("bot").join(name)).unwrap().set_len(mebibytes << 20).unwrap();
    }

    let refusal = freeze(&home, 2).await;

    assert_eq!(refusal["error_code"], "bundle_too_large");
    let files = fs::read_dir(home.join("bot")).unwrap().map(Result::unwrap);
    let bytes = |file: fs::DirEntry| {
        file.metadata().unwrap().len() + (file.file_name().len() + "bot/".len()) as u64
    };
    let total = files.map(bytes).sum::<u64>().to_string();
    for part in ["32 MiB", &total, "model.bin", "video.mp4"] {
        assert!(text(&refusal["error"]).contains(part), "{refusal}");
    }
}
