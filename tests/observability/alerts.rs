//! The alert rules, evaluated by `promtool`.

use std::{fs, path::Path};

use botferry_harness::Directory;
use botferry_tests::Printed;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::chart;

/// Series, each with its values, one a minute.
type Input = &'static [(&'static str, &'static str)];

/// An alert, what makes it fire when it is evaluated, and something similar that must not.
const CASES: [(&str, Input, Input); 11] = [
    (
        "BotferryFleetBelowMark",
        &[("botferry_fleet_below_mark", "0+0x26 1 1 1 1")],
        &[("botferry_fleet_below_mark", "0+0x29 1")],
    ),
    (
        "BotferryProcessesRetired",
        &[("botferry_fleet_retired_processes", "0+0x10 2+0x20")],
        &[("botferry_fleet_retired_processes", "0+0x20 2+0x10")],
    ),
    (
        "BotferryNoPublisher",
        &[
            (r#"botferry_ready{role="publisher",pod="gone"}"#, "1+0x20 stale"),
            (r#"botferry_ready{role="publisher",pod="retired"}"#, "0+0x30"),
            (r#"botferry_ready{role="publisher",fleet="another"}"#, "1+0x30"),
            (r#"botferry_ready{role="runner"}"#, "1+0x30"),
        ],
        &[
            (r#"botferry_ready{role="publisher",pod="gone"}"#, "1+0x20 stale"),
            (r#"botferry_ready{role="publisher",pod="retired"}"#, "0+0x30"),
            (r#"botferry_ready{role="publisher",pod="new"}"#, "_x20 1+0x10"),
        ],
    ),
    (
        "BotferryServiceDown",
        &[
            (r#"botferry_dependency_ready{dependency="broker",pod="a"}"#, "1+0x26 0 0 0 0"),
            (r#"botferry_dependency_ready{dependency="broker",pod="b"}"#, "1+0x30"),
        ],
        &[(r#"botferry_dependency_ready{dependency="broker"}"#, "1+0x27 0 1 0")],
    ),
    (
        "BotferryRunsWithoutRunner",
        &[(r#"botferry_runs_blocked{pool="gpu",reason="no_runner"}"#, "_x15 1+0x15")],
        &[(r#"botferry_runs_blocked{pool="gpu",reason="no_runner"}"#, "_x25 1+0x5")],
    ),
    (
        "BotferryRunsWaitingForVersion",
        &[(r#"botferry_runs_blocked{pool="default",reason="version"}"#, "3+0x30")],
        &[(r#"botferry_runs_blocked{pool="default",reason="held"}"#, "3+0x30")],
    ),
    (
        "BotferryBacklogGrowing",
        &[(r#"botferry_runs{pool="default",state="queued"}"#, "0+20x30")],
        &[
            (r#"botferry_runs{pool="draining",state="queued"}"#, "0+900x10 9000-100x20"),
            (r#"botferry_runs{pool="small",state="queued"}"#, "0+1x30"),
            (r#"botferry_runs{pool="small",state="running"}"#, "0+20x30"),
        ],
    ),
    (
        "BotferryHoldForgotten",
        &[("botferry_holds", "0+0x30 1+0x270")],
        &[("botferry_holds", "1+0x200 0 1+0x100")],
    ),
    (
        "BotferryDeadLetters",
        &[("botferry_dead_letters_total", "0+0x20 1+0x10")],
        &[("botferry_dead_letters_total", "7+0x20 0+0x10")],
    ),
    (
        "BotferryRunsParked",
        &[("botferry_runs_parked_total", "0+0x20 1+0x10")],
        &[("botferry_runs_parked_total", "7+0x30")],
    ),
    (
        "BotferryRunsRecovered",
        &[("botferry_recoveries_total", "0+0x5 16+0x7 32+0x7 48+0x8")],
        &[("botferry_recoveries_total", "0+0x24 16+0x5")],
    ),
];

pub fn rules() -> Vec<Value> {
    let text = fs::read_to_string(chart("files/alerts.yaml")).unwrap();
    let file: Value = serde_saphyr::from_str(&text).unwrap();
    let groups = file["groups"].as_array().unwrap().iter();
    groups.flat_map(|group| group["rules"].as_array().unwrap().clone()).collect()
}

async fn promtool(verb: &str, file: &Path) {
    let tools = std::env::var_os("BOTFERRY_TEST_TOOLS").expect("run the tests with `tests/run`");
    let mut command = Command::new(Path::new(&tools).with_file_name("promtool"));
    Printed::by(command.args([verb, "rules"]).arg(file)).await.exited(0);
}

#[tokio::test]
async fn the_rules_are_valid_and_each_points_into_the_runbook() {
    promtool("check", &chart("files/alerts.yaml")).await;
    let runbook = fs::read_to_string(chart("../../../docs/runbook.md")).unwrap().to_lowercase();
    for rule in rules() {
        let anchor = rule["alert"].as_str().unwrap().to_lowercase();
        assert_eq!(rule["annotations"]["runbook"], format!("docs/runbook.md#{anchor}"));
        assert!(runbook.contains(&format!("# {anchor}\n")), "the runbook has no {anchor}");
    }
}

#[tokio::test]
async fn each_alert_fires_when_it_should_and_is_quiet_otherwise() {
    let names = Vec::from_iter(rules().into_iter().map(|rule| rule["alert"].clone()));
    assert_eq!(names, CASES.map(|(alert, ..)| alert));
    let case = |name: String, eval_time: &str, input: Input, firing: Value| {
        let input =
            input.iter().map(|(series, values)| json!({"series": series, "values": values}));
        json!({
            "name": name,
            "interval": "1m",
            "input_series": Vec::from_iter(input),
            "promql_expr_test": [{
                "expr": r#"count by (alertname) (ALERTS{alertstate="firing"})"#,
                "eval_time": eval_time,
                "exp_samples": firing,
            }],
        })
    };
    let tests = CASES.into_iter().flat_map(|(alert, firing, quiet)| {
        let eval_time = if alert == "BotferryHoldForgotten" { "5h" } else { "30m" };
        let once = json!([{"labels": format!("{{alertname={alert:?}}}"), "value": 1}]);
        [
            case(format!("{alert} fires"), eval_time, firing, once),
            case(format!("no {alert}"), eval_time, quiet, json!([])),
        ]
    });
    let tests = json!({"rule_files": [chart("files/alerts.yaml")], "tests": Vec::from_iter(tests)});
    let directory = Directory::new().unwrap();
    fs::write(directory.join("tests.yaml"), tests.to_string()).unwrap();
    promtool("test", &directory.join("tests.yaml")).await;
}
