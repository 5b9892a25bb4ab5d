//! A publisher accepts the tokens of a real API server's ServiceAccounts.

use botferry_harness::{Api, Cluster};
use serde_json::json;

use crate::{apiserver::ApiServer, manifests::NAMESPACE, tls::Authority};

#[tokio::test]
async fn a_service_account_signs_in_if_the_publisher_trusts_the_clusters_ca() {
    let (kubernetes, cluster) = (ApiServer::start().await, Cluster::shared().await.unwrap());
    kubernetes.add_restricted_namespace().await;
    let token = kubernetes.new_account_token("nightly", "botferry").await;
    let [ca_file, bearer_file] = ["ca.crt", "token"].map(|name| cluster.directory.join(name));
    std::fs::write(&bearer_file, &kubernetes.token).unwrap();
    let claims = json!({
        "sub": format!("system:serviceaccount:{NAMESPACE}:nightly"),
        "/kubernetes.io/namespace": NAMESPACE,
    });
    let issuers = json!([{
        "issuer": kubernetes.url,
        "audience": "botferry",
        "jwks_url": format!("{}/openid/v1/jwks", kubernetes.url),
        "ca_file": ca_file,
        "bearer_file": bearer_file,
        "rules": [{"claims": claims, "tenant": "default", "role": "launch"}],
    }]);
    for (authority, status) in [(&Authority::new("Another"), 503), (&kubernetes.authority, 200)] {
        std::fs::write(&ca_file, authority.root()).unwrap();
        let publisher = cluster.publisher().unwrap();
        let publisher = publisher.env("BOTFERRY_OIDC_ISSUERS", issuers.to_string());
        let publisher = publisher.start().await.unwrap();
        let reply = Api::new(publisher.url(), &token).get("/api/whoami").await.unwrap();
        assert_eq!(reply.status, status, "{reply:?}");
    }
}
