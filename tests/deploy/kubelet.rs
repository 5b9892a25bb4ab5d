//! Starts a pod's container as a process, with its rendered arguments and environment.
//!
//! Only what a node provides is replaced: mount paths become directories, and addresses loopback.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use botferry_harness::{AWS_ENV, Cluster, Server, ServerBuilder, program};
use botferry_tests::write_file;
use serde_json::{Value, json};

use crate::manifests::{Manifests, container, items, named, text};

pub struct Kubelet {
    pub cluster: Cluster,
    /// Secrets and ConfigMaps, by name and then by key.
    pub objects: Value,
    /// Texts to replace in the environment, such as a Service's URL.
    pub addresses: BTreeMap<String, String>,
    pods: usize,
}

pub const ACCOUNT_TOKEN: &str = "token-of-the-service-account";

impl Kubelet {
    /// With the Secret that the chart's defaults name.
    pub fn new(cluster: Cluster) -> Self {
        let aws = BTreeMap::from(AWS_ENV);
        let objects = json!({"botferry": {
            "amqp-url": cluster.amqp_url,
            "mongo-url": cluster.mongo_url,
            "admin-token": cluster.admin_token,
            "s3-access-key-id": aws["AWS_ACCESS_KEY_ID"],
            "s3-secret-access-key": aws["AWS_SECRET_ACCESS_KEY"],
        }});
        let addresses = [("0.0.0.0:7420".into(), "127.0.0.1:0".into())].into();
        Self { cluster, objects, addresses, pods: 0 }
    }

    pub async fn shared() -> Self {
        Self::new(Cluster::shared().await.unwrap())
    }

    /// The chart with `values`, on this cluster's bucket.
    pub fn render(&self, values: Value) -> Manifests {
        let s3 = json!({"bucket": self.cluster.bucket, "endpoint": self.cluster.s3_endpoint});
        Manifests::release("botferry", &[json!({"s3": s3}), values])
    }

    pub async fn start(&mut self, pod: &Value) -> Server {
        self.server(pod).start().await.unwrap()
    }

    pub fn server(&mut self, pod: &Value) -> ServerBuilder {
        let server = match text(&container(pod)["args"][0]) {
            "botferry-publisher" => self.cluster.publisher(),
            "botferry-runner" => self.cluster.runner(),
            other => panic!("{other} is no server"),
        };
        let mut server = server.unwrap();
        let environment = self.configure(server.command(), pod);
        assert!(environment["BOTFERRY_LISTEN"].starts_with("127.0.0.1:"));
        assert_eq!(environment["AWS_EC2_METADATA_DISABLED"], "true");
        server
    }

    pub fn command(&mut self, pod: &Value) -> Command {
        let mut command = Command::new(program(text(&container(pod)["args"][0])).unwrap());
        self.configure(&mut command, pod);
        command
    }

    fn configure(&mut self, command: &mut Command, pod: &Value) -> BTreeMap<String, String> {
        self.pods += 1;
        let (root, container) =
            (self.cluster.directory.join(self.pods.to_string()), container(pod));
        let mut replacements = self.addresses.clone();
        for mount in items(&container["volumeMounts"]) {
            let name = text(&mount["name"]);
            let directory = root.join(name);
            self.fill(&directory, named(&pod["spec"]["volumes"], name).unwrap());
            replacements.insert(text(&mount["mountPath"]).into(), directory.display().to_string());
        }
        // Every replacement lies in it, and no variable names it.
        replacements.remove("/tmp");

        let environment: BTreeMap<_, _> = (items(&container["env"]).iter())
            .map(|variable| {
                let value = replace(&self.value(variable, pod), &replacements);
                (text(&variable["name"]).to_owned(), value)
            })
            .collect();
        let references =
            environment.iter().map(|(name, value)| (format!("$({name})"), value.clone())).collect();
        let arguments = items(&container["args"]).iter().skip(1);
        command.args(arguments.map(|argument| replace(text(argument), &references)));

        let home = root.join("home");
        fs::create_dir_all(&home).unwrap();
        command.env_clear().current_dir(&home).env("HOME", home);
        command.env("PATH", env::var_os("PATH").unwrap()).envs(&environment);
        environment
    }

    fn value(&self, variable: &Value, pod: &Value) -> String {
        let source = &variable["valueFrom"];
        let value = if let Some(secret) = source.get("secretKeyRef") {
            match &self.objects[text(&secret["name"])][text(&secret["key"])] {
                Value::Null if secret["optional"] == true => return String::new(),
                value => value,
            }
        } else if let Some(field) = source.get("fieldRef") {
            let label = text(&field["fieldPath"]).strip_prefix("metadata.labels['").unwrap();
            &pod["metadata"]["labels"][label.trim_end_matches("']")]
        } else {
            &variable["value"]
        };
        text(value).to_owned()
    }

    /// In the kubelet's layout: each name is a link through `..data` to a dated directory.
    fn fill(&self, directory: &Path, volume: &Value) {
        fs::create_dir_all(directory).unwrap();
        if volume.get("emptyDir").is_some() {
            return;
        }
        let source = volume.pointer("/projected/sources/0").unwrap_or(volume);
        let files = directory.join("..2027_01_01");
        if let Some(token) = source.get("serviceAccountToken") {
            write_file(&files.join(text(&token["path"])), ACCOUNT_TOKEN);
        } else {
            let object = &self.objects[text(&source["configMap"]["name"])];
            for item in items(&source["configMap"]["items"]) {
                write_file(&files.join(text(&item["path"])), text(&object[text(&item["key"])]));
            }
        }
        symlink(files.file_name().unwrap(), directory.join("..data")).unwrap();
        for entry in fs::read_dir(files).unwrap() {
            let name = entry.unwrap().file_name();
            symlink(PathBuf::from("..data").join(&name), directory.join(name)).unwrap();
        }
    }
}

fn replace(text: &str, replacements: &BTreeMap<String, String>) -> String {
    replacements.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
}
