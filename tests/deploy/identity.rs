//! With workload identity, pods reach S3 through a token file that their tools cannot read.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::{Router, routing::post};
use botferry_harness::AWS_ENV;
use botferry_tests::{assert_mentions, one_tool, result};
use serde_json::json;
use tokio::net::TcpListener;

use crate::kubelet::{ACCOUNT_TOKEN, Kubelet};

const ROLE: &str = "arn:aws:iam::111122223333:role/ferry";

/// Stands for STS: gives the tests' S3 keys to whoever shows the token and names the role.
async fn exchange(form: String) -> Result<String, StatusCode> {
    let fields: BTreeMap<_, _> = url::form_urlencoded::parse(form.as_bytes()).collect();
    if fields["WebIdentityToken"] != ACCOUNT_TOKEN || fields["RoleArn"] != ROLE {
        return Err(StatusCode::FORBIDDEN);
    }
    let aws = BTreeMap::from(AWS_ENV);
    Ok(format!(
        "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
         <AccessKeyId>{}</AccessKeyId><SecretAccessKey>{}</SecretAccessKey>\
         <SessionToken></SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>\
         </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>",
        aws["AWS_ACCESS_KEY_ID"], aws["AWS_SECRET_ACCESS_KEY"]
    ))
}

#[tokio::test]
async fn a_token_file_replaces_the_keys_and_is_hidden_from_tools() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let sts = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(exchange))).into_future());

    let mut kubelet = Kubelet::shared().await;
    kubelet.objects["botferry"].as_object_mut().unwrap().retain(|key, _| !key.starts_with("s3-"));
    let env = json!([{"name": "AWS_ENDPOINT_URL_STS", "value": sts}]);
    let chart = kubelet.render(json!({
        "s3": {"webIdentity": {"roleArn": ROLE}},
        "publisher": {"env": env},
        "runner": {"env": env, "toolsEnv": ["AWS_WEB_IDENTITY_TOKEN_FILE"]},
    }));
    let publisher = kubelet.start(chart.pod("botferry-publisher")).await;
    let _runner = kubelet.start(chart.pod("botferry-runner-default")).await;

    let source = one_tool(r#"cat "$AWS_WEB_IDENTITY_TOKEN_FILE" 2>&1 || true"#);
    let run = publisher.api().run(&json!({"source": source})).await.unwrap();
    assert_mentions(result(&run, "step"), &["identity/token", "Permission denied"]);
}
