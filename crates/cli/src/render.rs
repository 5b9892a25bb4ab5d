//! Runs as text for people.

use std::{collections::HashMap, time::Duration};

use botferry_engine::lifecycle::{OperationView, PauseView, Quality, RunSummary, Status};
use botferry_engine::{Metered, Tally};
use botferry_publisher::ApiError;
use botferry_types::Timestamp;
use serde::Deserialize as _;
use serde_json::{Value, json};

use crate::{listing::table, prefix::abbreviated};

/// `--json` has the whole of a longer output.
const OUTPUT_CHARS_SHOWN: usize = 2000;

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn name(value: impl serde::Serialize) -> String {
    text(&serde_json::to_value(value).unwrap_or_default()).to_owned()
}

/// The tag of what happened to a run or a dead letter.
pub fn outcome_name(outcome: impl serde::Serialize) -> String {
    text(&serde_json::to_value(outcome).unwrap_or_default()["outcome"]).to_owned()
}

/// The rest of a line that says `refused`.
pub fn refusal(refusal: &ApiError) -> String {
    let hint = refusal.hint.as_ref().map(|hint| format!(" ({hint})")).unwrap_or_default();
    format!(": {refusal}{hint}")
}

pub fn took(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        1..60 => format!("{:.1} s", duration.as_secs_f32()),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}

fn usage(usage: &Tally) -> String {
    let cost = match (usage.cost_usd(), usage.known_cost_usd()) {
        (Some(cost), _) => format!("${cost:.4}"),
        (None, 0.0) => "cost unknown".into(),
        (None, known) => format!("over ${known:.4}"),
    };
    format!("{} tokens, {cost}", usage.tokens())
}

pub fn metered(used: &Metered) -> String {
    let model = match (&used.requested_model, &used.served_model) {
        (Some(asked), Some(served)) if !asked.ends_with(served) => {
            format!(", {served} for {asked}")
        }
        (Some(model), _) | (_, Some(model)) => format!(", {model}"),
        (None, None) => String::new(),
    };
    usage(&used.usage) + &model
}

pub fn indented(text: &str, indent: &str) -> String {
    text.lines().map(|line| format!("{indent}{line}\n")).collect()
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn status(run: &RunSummary) -> String {
    let mut line = run.status.to_string();
    if let (Some(started), Some(ended)) = (run.started_at, run.ended_at) {
        line += &format!(" after {}", took(ended.since(started)));
    }
    if run.quality == Some(Quality::Degraded) {
        line += ", degraded";
    }
    if run.rehearsal {
        line += ", as a rehearsal";
    }
    if !run.usage.is_empty() {
        line += &format!(", {}", usage(&run.usage));
    }
    match &run.reason {
        Some(reason) => format!("{line}: {} ({})\n", reason.message.trim_end(), reason.code),
        None => line + "\n",
    }
}

fn how_to_resume(run: &RunSummary, pause: &PauseView) -> String {
    let answers = pause.fields.iter().map(|field| match &*field.choices {
        [] => format!(" --answer {}=<{}>", field.name, field.type_name),
        choices => format!(" --answer {}=<{}>", field.name, choices.join("|")),
    });
    let (mut answers, mut question) = (answers.collect::<String>(), String::new());
    if let (Some(node), Some(_)) = (&pause.node, &pause.run_id) {
        question = format!("\n{node} asks:\n{}", indented(&pause.instructions, "  "));
        if answers.is_empty() {
            answers = " --answer NAME=VALUE".into();
        }
    }
    format!("{question}\nTo continue: botferry runs resume {}{answers}\n", run.run_id)
}

/// Those that are not empty, in the order in which their nodes last ended.
fn outputs(detail: &Value) -> Vec<String> {
    let operations = detail["operations"].as_array().into_iter().flatten();
    let order: HashMap<_, _> =
        operations.map(|operation| text(&operation["node"])).zip(0..).collect();
    let mut outputs: Vec<_> = detail["outputs"].as_object().into_iter().flatten().collect();
    outputs.sort_by_key(|(node, _)| order.get(node.as_str()).copied());
    let show = |(node, output): (&String, &Value)| {
        // The operations already show what the engine adds to a model's answer.
        let mut output = output.clone();
        if let Some(fields) = output.as_object_mut().filter(|it| it.contains_key("_backend")) {
            fields.retain(|key, _| !key.starts_with('_'));
        }
        let is_plain = output.as_object().is_some_and(|fields| fields.len() == 1);
        let whole = output["result"].as_str().or(output["text"].as_str()).filter(|_| is_plain);
        let whole = whole.map_or_else(|| output.to_string(), String::from);
        let mut shown: String = whole.chars().take(OUTPUT_CHARS_SHOWN).collect();
        if shown.len() < whole.len() {
            shown += " … (--json has the rest)";
        }
        match shown.lines().count() {
            0 => None,
            1 => Some(format!("{node}: {shown}\n")),
            _ => Some(format!("{node}:\n{}", indented(&shown, "  "))),
        }
    };
    outputs.into_iter().filter_map(show).collect()
}

/// What is left to say of a run whose progress has been shown. Its last output is its result;
/// `runs show` has the others.
pub fn outcome(run: &RunSummary, detail: &Value) -> String {
    let resume = run.pause.as_ref().map(|pause| how_to_resume(run, pause)).unwrap_or_default();
    let result = outputs(detail).pop().filter(|_| run.status == Status::Completed);
    format!("{}{}{resume}", result.unwrap_or_default(), status(run))
}

/// What can be done about a run that has failed.
pub fn way_on(run: &RunSummary) -> Option<String> {
    let run_id = run.run_id.root();
    let by_name = run.bundles.contains_key(run.bot.split('/').next()?);
    let source = if by_name { "" } else { " --source PATH" };
    matches!(run.status, Status::Failed | Status::TimedOut).then(|| {
        format!(
            "hint: see what it printed, try the step again, or go on with a mended bot:\n  \
             botferry runs logs {run_id}\n  botferry runs retry {run_id}\n  \
             botferry runs resume {run_id}{source}"
        )
    })
}

pub fn detail(run: &RunSummary, detail: &Value) -> String {
    let mut shown = format!("run       {}\nbot       {}\n", run.run_id, run.bot);
    shown += &format!("snapshot  {}\ncreated   {}\n", run.snapshot, run.created_at);
    for (bundle, source) in &run.bundles {
        let version = source.version.map(|version| format!(", version {version}"));
        shown += &format!("bundle    {bundle} ({}{})\n", source.tier, version.unwrap_or_default());
    }
    shown += &crate::repository::describe(run);
    if let Some(lineage) = &run.lineage {
        shown += &format!("lineage   {} from {}\n", name(lineage.relation), lineage.parent_run_id);
    }
    if let Some(retry) = &run.retried_as {
        shown += &format!("retry     {retry}\n");
    }
    for attempt in detail["attempts"].as_array().into_iter().flatten() {
        let used = Tally::deserialize(&attempt["usage"]).map(|it| format!(", {}", usage(&it)));
        let used = used.unwrap_or_default();
        shown += &format!(
            "attempt   {} on {}{used}\n",
            text(&attempt["started_at"]),
            text(&attempt["runner"])
        );
    }
    shown += &format!("status    {}", status(run));
    let operations = Vec::<OperationView>::deserialize(&detail["operations"]).unwrap_or_default();
    let operations = operations.iter().map(|operation| {
        let time = operation.ended_at.map(|ended| took(ended.since(operation.started_at)));
        let used = operation.used.as_ref().map(|used| format!("  ({})", metered(used)));
        let used = used.unwrap_or_default();
        format!(
            "{:<10} {:>8}  {}{used}\n",
            name(operation.status),
            time.unwrap_or_default(),
            operation.node
        )
    });
    let sections = [("operations", operations.collect()), ("outputs", outputs(detail).concat())];
    for (title, section) in sections {
        if !section.is_empty() {
            shown += &format!("\n{title}\n{}", indented(&section, "  "));
        }
    }
    shown + &run.pause.as_ref().map(|pause| how_to_resume(run, pause)).unwrap_or_default()
}

pub fn list(runs: &[RunSummary]) -> String {
    rows(runs, |run| (run.run_id.to_string(), run.created_at.to_string()))
}

/// The same within the width of a terminal.
pub fn narrow_list(runs: &[RunSummary]) -> String {
    let now = Timestamp::now();
    rows(runs, |run| {
        let age = indicatif::HumanDuration(now.since(run.created_at));
        (abbreviated(&run.run_id), format!("{age:#} ago"))
    })
}

fn rows(runs: &[RunSummary], id_and_time: impl Fn(&RunSummary) -> (String, String)) -> String {
    let row = |run: &RunSummary| {
        let (id, time) = id_and_time(run);
        json!({"run": id, "status": run.status, "created": time, "bot": run.bot})
    };
    table(&["run", "status", "created", "bot"], &Vec::from_iter(runs.iter().map(row)))
}

pub fn log(log: &Value) -> String {
    indented(text(&log["text"]), &format!("{} | ", text(&log["node"])))
}

pub fn event(event: &Value) -> String {
    let seq = event["seq"].as_u64().unwrap_or_default();
    format!("{seq:>4}  {}  {}  {}\n", text(&event["at"]), text(&event["type"]), event["data"])
}

pub fn file(file: &Value) -> String {
    let (path, bytes) = (text(&file["path"]), file["bytes"].as_u64().unwrap_or_default());
    match text(&file["kind"]) {
        "file" => format!("{bytes:>12}  {path}\n"),
        "symlink" => format!("{:>12}  {path} -> {}\n", "", text(&file["target"])),
        "removed" => format!("{:>12}  {path}\n", "removed"),
        "left_out" => format!("{:>12}  {path}/ (rebuildable, not kept)\n", ""),
        _ => format!("{:>12}  {path}/\n", ""),
    }
}
