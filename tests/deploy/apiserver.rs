//! A real Kubernetes API server with no nodes. It validates and admits, and nothing ever runs.

use std::fs;

use botferry_harness::{Directory, Process, Reply, until};
use reqwest::Method;
use serde_json::{Value, json};

use crate::manifests::{NAMESPACE, text};
use crate::tls::Authority;
use crate::tools::{free_address, tool};

pub struct ApiServer {
    client: reqwest::Client,
    pub url: String,
    pub token: String,
    _processes: [Process; 2],
    _directory: Directory,
    pub authority: Authority,
}

impl ApiServer {
    pub async fn start() -> Self {
        let (directory, authority) = (Directory::new().unwrap(), Authority::new("Kubernetes"));
        let [store, peer] = [(); 2].map(|()| format!("http://{}", free_address()));
        let mut etcd = tool("etcd", &directory);
        etcd.args(["--listen-client-urls", &store, "--advertise-client-urls", &store]);
        etcd.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        etcd.args(["--initial-cluster", &format!("default={peer}")]);
        let etcd = Process::spawn_logged(&mut etcd, &directory.join("etcd.log")).unwrap();

        let (address, token) = (free_address(), format!("{:x}", fastrand::u128(..)));
        fs::write(directory.join("tokens"), format!("{token},admin,1,system:masters\n")).unwrap();
        let mut server = tool("kube-apiserver", &directory);
        server.args([
            &format!("--etcd-servers={store}"),
            &format!("--secure-port={}", address.port()),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            &format!("--service-account-issuer=https://{address}"),
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            // No controller makes the accounts that it would look for.
            "--disable-admission-plugins=ServiceAccount",
        ]);
        let (certificate, key) = (authority.server_certificate(), authority.server_key());
        server.arg("--tls-cert-file").arg(&certificate).arg("--tls-private-key-file").arg(&key);
        server.arg("--service-account-key-file").arg(certificate);
        server.arg("--service-account-signing-key-file").arg(key);
        let mut server = Process::spawn_logged(&mut server, &directory.join("log")).unwrap();
        server.logged("Serving securely").await.unwrap();

        let root = reqwest::Certificate::from_pem(authority.root().as_bytes()).unwrap();
        let this = Self {
            client: reqwest::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap(),
            url: format!("https://{address}"),
            token,
            _processes: [etcd, server],
            _directory: directory,
            authority,
        };
        this.serves("/readyz").await;
        this
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    async fn serves(&self, path: &str) {
        let ask =
            || async { Reply::to(self.request(Method::GET, path)).await.ok()?.success().ok() };
        until(path, ask).await.unwrap();
    }

    pub async fn add_restricted_namespace(&self) {
        let labels = json!({
            "pod-security.kubernetes.io/enforce": "restricted",
            "pod-security.kubernetes.io/warn": "restricted",
        });
        let namespace = json!({"metadata": {"name": NAMESPACE, "labels": labels}});
        self.create("/api/v1/namespaces", &namespace).await.unwrap();
    }

    /// Adds a ServiceAccount, and gives a token such as a pod of it would find in its volume.
    pub async fn new_account_token(&self, name: &str, audience: &str) -> String {
        let accounts = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts");
        self.create(&accounts, &json!({"metadata": {"name": name}})).await.unwrap();
        let request = self.request(Method::POST, &format!("{accounts}/{name}/token"));
        let reply = Reply::to(request.json(&json!({"spec": {"audiences": [audience]}}))).await;
        text(&reply.unwrap().success().unwrap()["status"]["token"]).to_owned()
    }

    /// A custom kind with this schema for its `spec`.
    pub async fn define(&self, api_version: &str, kind: &str, spec: &Value) {
        let ((group, version), plural) = (api_version.split_once('/').unwrap(), plural(kind));
        let schema = json!({"type": "object", "required": ["spec"], "properties": {"spec": spec}});
        let version = json!({
            "name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema},
        });
        let definition = json!({
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [version],
            },
        });
        let definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        self.create(definitions, &definition).await.unwrap();
        self.serves(&format!("/apis/{api_version}/{plural}")).await;
    }

    /// Validates and admits without storing. An unknown field or a warning is a refusal.
    pub async fn admit(&self, object: &Value) -> Result<(), String> {
        let (version, plural) = (text(&object["apiVersion"]), plural(text(&object["kind"])));
        let root = if version == "v1" { "api" } else { "apis" };
        let path = format!("/{root}/{version}/namespaces/{NAMESPACE}/{plural}");
        self.create(&format!("{path}?dryRun=All&fieldValidation=Strict"), object).await
    }

    async fn create(&self, path: &str, object: &Value) -> Result<(), String> {
        let response = self.request(Method::POST, path).json(object).send().await.unwrap();
        match response.headers().get("warning") {
            Some(warning) => Err(format!("{warning:?}")),
            None if response.status().is_success() => Ok(()),
            None => Err(response.text().await.unwrap()),
        }
    }
}

fn plural(kind: &str) -> String {
    match kind {
        "Ingress" => "ingresses".into(),
        "NetworkPolicy" => "networkpolicies".into(),
        _ => format!("{}s", kind.to_lowercase()),
    }
}
