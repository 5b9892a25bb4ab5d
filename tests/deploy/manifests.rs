//! Renders the chart, and finds things in what comes out.

use std::fs;

use botferry_harness::Directory;
use serde_json::Value;

use crate::tools::{outcome, shipped, tool};

pub const NAMESPACE: &str = "bots";

pub struct Manifests(pub Vec<Value>);

pub fn example(name: &str) -> Value {
    let text = fs::read_to_string(shipped("examples").join(name)).unwrap();
    serde_saphyr::from_str(&text).unwrap()
}

/// Later values override earlier ones.
pub fn helm(arguments: &[&str], values: &[Value]) -> Result<String, String> {
    let directory = Directory::new().unwrap();
    let mut helm = tool("helm", &directory);
    helm.args(arguments).arg(shipped("helm/botferry")).args(["--namespace", NAMESPACE]);
    for (index, values) in values.iter().enumerate() {
        let file = directory.join(format!("{index}.json"));
        fs::write(&file, values.to_string()).unwrap();
        helm.arg("--values").arg(file);
    }
    outcome(&mut helm)
}

impl Manifests {
    pub fn of(values: Value) -> Self {
        Self::release("botferry", &[values])
    }

    pub fn release(name: &str, values: &[Value]) -> Self {
        let text = helm(&["template", name], values).unwrap_or_else(|error| panic!("{error}"));
        Self(serde_saphyr::from_multiple(&text).unwrap())
    }

    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|object| object["kind"] == kind).collect()
    }

    #[track_caller]
    pub fn spec(&self, kind: &str, name: &str) -> &Value {
        let found = self.all(kind).into_iter().find(|object| object["metadata"]["name"] == name);
        &found.unwrap_or_else(|| panic!("there is no {kind} {name}"))["spec"]
    }

    /// The pod template of a Deployment.
    #[track_caller]
    pub fn pod(&self, name: &str) -> &Value {
        &self.spec("Deployment", name)["template"]
    }
}

pub fn container(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("this is no text: {value}"))
}

pub fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    items(list).iter().find(|item| item["name"] == name)
}

pub fn selects(labels: &Value, object: &Value) -> bool {
    let mut wanted = labels.as_object().unwrap().iter();
    wanted.all(|(name, value)| object["metadata"]["labels"][name] == *value)
}
