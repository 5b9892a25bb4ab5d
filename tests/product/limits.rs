//! The page on limits has the code's figures, and a small body cannot take much memory.

use std::{fs, path::Path};

use botferry_tests::{Site, assert_mentions};
use serde_json::{Value, json};

/// A constant of this file that is written as a product or a shift. A duration is in seconds.
fn constant(source: &str, name: &str) -> Option<u64> {
    let declared = source.split_once(&format!("const {name}:"))?.1;
    let written = declared.split_once('=')?.1.split_once(';')?.0.trim();
    let written = written.trim_start_matches("Duration::from_secs(").trim_end_matches(')');
    let (product, shift) = written.split_once(" << ").unwrap_or((written, "0"));
    let factor = |text: &str| text.replace('_', "").parse().ok().or_else(|| constant(source, text));
    Some(product.split(" * ").map(factor).product::<Option<u64>>()? << factor(shift)?)
}

fn figure(text: &str) -> u64 {
    let (number, unit) = text.split_once(' ').unwrap_or((text, ""));
    let unit = match unit {
        "KiB" => 1 << 10,
        "MiB" => 1 << 20,
        "GiB" => 1 << 30,
        "min" => 60,
        "h" => 3600,
        _ => 1,
    };
    number.replace(',', "").parse::<u64>().unwrap() * unit
}

/// A figure is a link, `[32 MiB](FILE "CONSTANT")`.
#[test]
fn each_figure_of_the_page_is_its_constant() {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
    let page = fs::read_to_string(docs.join("limits.md")).unwrap();
    let (own, _) = page.split_once("## Set elsewhere").unwrap();
    let cells: Vec<_> = own.lines().filter_map(|row| row.split('|').nth(2)).collect();
    assert!(cells.len() > 50);
    for cell in cells {
        let mut pieces = cell.split('[');
        let mut words = pieces.next().unwrap().to_owned();
        for link in pieces {
            let (text, rest) = link.split_once("](").unwrap();
            let (target, rest) = rest.split_once("\")").unwrap();
            let (file, name) = target.split_once(" \"").unwrap();
            let source = fs::read_to_string(docs.join(file)).unwrap_or_default();
            assert_eq!(constant(&source, name), Some(figure(text)), "{name} in {file}");
            words += rest;
        }
        assert!(!words.contains(|c: char| c.is_ascii_digit()), "no constant is named: {cell}");
    }
}

#[tokio::test]
async fn json_is_counted_before_it_is_parsed() {
    let site = Site::without_runner().await;
    let answer = async |path, body: Value| site.api().post(path, &body).await.unwrap();
    let source = "vars:\n  v: json\n  s: string\nworkflow w:\n  entry: done\n";
    let launch = |vars| json!({"source": source, "vars": vars});
    // With the launch's two fields and its one var, a million.
    let full = vec![0; 999_997];
    assert_eq!(answer("/api/runs", launch(json!({"v": full}))).await.status, 202);
    let refusal = answer("/api/runs", launch(json!({"v": full, "s": ""}))).await;
    assert_mentions(refusal.body, &["request_too_large", "1000000 items"]);

    let text = format!("[\"\\\"\"{}]", ",0".repeat(1_000_000));
    assert_eq!(answer("/api/runs", launch(json!({"s": text}))).await.status, 202);
    let refusal = answer("/api/runs", launch(json!({"v": text}))).await;
    assert_mentions(refusal.body, &["value_too_large", "1000000 items"]);

    // What follows the first launch too many is never built, so its type goes unnoticed.
    let launches = [vec![json!({}); 1001], vec![json!(0)]].concat();
    let refusal = answer("/api/runs/batch", json!({"launches": launches})).await;
    assert_mentions(refusal.body, &["1 to 1000 items"]);

    let mut copied = launch(json!({"s": "x".repeat(1 << 20)}));
    copied["repos"] = json!([{"repo": "https://git.invalid/a"}]);
    let refusal = answer("/api/runs/batch", json!({"launches": [copied]})).await;
    assert_mentions(refusal.body, &["request_too_large", "1048576"]);
}
