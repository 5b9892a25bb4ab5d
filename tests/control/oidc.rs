//! ID tokens from an issuer on loopback.

use std::sync::{Arc, Mutex};

use aws_lc_rs::{
    encoding::AsDer as _,
    rsa,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
    routing::get,
};
use botferry_harness::{Api, Cluster, until};
use botferry_tests::{Site, assert_mentions, one_tool};
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp, jwk::Jwk};
use serde_json::{Value, json};

use crate::callers::{add_tenant, assert_refused, done};

struct Signer {
    id: &'static str,
    algorithm: Algorithm,
    key: EncodingKey,
}

impl Signer {
    fn new(id: &'static str) -> Self {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        let key = EncodingKey::from_ec_der(pair.to_pkcs8v1().unwrap().as_ref());
        Self { id, algorithm: Algorithm::ES256, key }
    }

    /// As Google and Kubernetes sign.
    fn rsa(id: &'static str) -> Self {
        const PKCS8_HEADER_BYTES: usize = 26;
        let pkcs8 = rsa::KeyPair::generate(rsa::KeySize::Rsa2048).unwrap().as_der().unwrap();
        let key = EncodingKey::from_rsa_der(&pkcs8.as_ref()[PKCS8_HEADER_BYTES..]);
        Self { id, algorithm: Algorithm::RS256, key }
    }

    fn key_set(&self) -> Value {
        let mut key = json!(Jwk::from_encoding_key(&self.key, self.algorithm).unwrap());
        (key["kid"], key["use"]) = (self.id.into(), "sig".into());
        json!({"keys": [{"kty": "unheard-of"}, key]})
    }

    fn sign(&self, claims: &Value) -> String {
        let header = Header { kid: Some(self.id.into()), ..Header::new(self.algorithm) };
        jsonwebtoken::encode(&header, claims, &self.key).unwrap()
    }
}

#[derive(Default)]
struct Served {
    /// Null while the issuer is down.
    keys: Value,
    /// The `Authorization` of each request for the keys.
    fetches: Vec<Option<String>>,
}

async fn start_issuer(keys: Value) -> (String, Arc<Mutex<Served>>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let served = Arc::new(Mutex::new(Served { keys, ..Served::default() }));
    let (discovery, shared) =
        (json!({"issuer": url, "jwks_uri": format!("{url}/keys")}), served.clone());
    let keys = move |headers: HeaderMap| async move {
        let mut served = shared.lock().unwrap();
        served.fetches.push(headers.get("authorization").map(|it| it.to_str().unwrap().into()));
        Some(served.keys.clone()).filter(Value::is_object).map(Json).ok_or(StatusCode::BAD_GATEWAY)
    };
    let router = Router::new()
        .route("/.well-known/openid-configuration", get(Json(discovery)))
        .route("/keys", get(keys));
    tokio::spawn(axum::serve(listener, router).into_future());
    (url, served)
}

fn with(mut object: Value, changes: Value) -> Value {
    let fields = object.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    object
}

fn claims(issuer: &str, changes: Value) -> Value {
    let expiry = get_current_timestamp() + 600;
    with(json!({"iss": issuer, "aud": "bots", "sub": "nightly", "exp": expiry}), changes)
}

async fn site_trusting(cluster: Cluster, issuer: Value) -> Site {
    let rules = json!([
        {"claims": {"sub": "nightly"}, "tenant": "red", "role": "launch", "bots": ["job"]},
        {"claims": {"groups": "ops"}, "tenant": "red", "role": "admin"},
        {"claims": {"sub": "stray"}, "tenant": "absent", "role": "view"},
    ]);
    let issuers = json!([with(json!({"audience": "bots", "rules": rules}), issuer)]);
    let publisher = cluster.publisher().unwrap().env("BOTFERRY_OIDC_ISSUERS", issuers.to_string());
    let site = Site::of(cluster, publisher.start().await.unwrap());
    add_tenant(&site, "red").await;
    site
}

#[tokio::test]
async fn a_sound_token_gets_what_its_rule_gives_and_no_other_gets_in() {
    let signer = Signer::rsa("one");
    let (issuer, _) = start_issuer(signer.key_set()).await;
    let site = site_trusting(Cluster::shared().await.unwrap(), json!({"issuer": issuer})).await;
    site.write("job/main.bot", one_tool("true"));
    let holding = |token: &str| Api::new(site.publisher().url(), token);
    let claiming = |changes| holding(&signer.sign(&claims(&issuer, changes)));

    let nightly = claiming(json!({"aud": ["others", "bots"]}));
    nightly.launch(&json!({"bot": "job"})).await.unwrap();
    assert_refused(nightly.post("/api/runs", &json!({"bot": "other"})).await, 403, "forbidden");
    let operator = claiming(json!({"sub": "ada", "groups": ["dev", "ops"]}));
    let audit = done(operator.get("/api/audit").await);
    assert_eq!(audit["audit"][0]["actor"], format!("oidc:{issuer}#nightly"));
    let lasting = json!({"name": "a", "role": "view", "expires_in": "1d"});
    assert_refused(operator.post("/api/tokens", &lasting).await, 403, "forbidden");

    assert_refused(claiming(json!({"sub": "eve"})).get("/api/whoami").await, 403, "forbidden");
    let stray = claiming(json!({"sub": "stray"})).get("/api/whoami").await;
    assert_refused(stray, 404, "tenant_not_found");
    let now = get_current_timestamp();
    for (changes, cause) in [
        (json!({"aud": "others"}), "audience"),
        (json!({"aud": null}), "`aud`"),
        (json!({"exp": null}), "`exp`"),
        (json!({"sub": null, "groups": "ops"}), "`sub`"),
        (json!({"exp": now - 1}), "expired"),
        (json!({"exp": now - 600}), "expired"),
        (json!({"nbf": now + 500}), "future"),
        (json!({"iss": format!("{issuer}/other")}), "not trusted"),
    ] {
        let reply = claiming(changes).get("/api/whoami").await;
        assert_mentions(assert_refused(reply, 401, "unauthorized"), &[cause]);
    }

    let sound = claims(&issuer, json!({}));
    let public = EncodingKey::from_secret(signer.key_set().to_string().as_bytes()).unwrap();
    let symmetric = jsonwebtoken::encode(&Header::new(Algorithm::HS256), &sound, &public).unwrap();
    // The header is {"alg":"none"}.
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", symmetric.split('.').nth(1).unwrap());
    for (token, cause) in [
        (Signer::rsa("one").sign(&sound), "signature"),
        (Signer::new("one").sign(&sound), "no such key"),
        (symmetric, "not accepted"),
        (unsigned, "not valid"),
    ] {
        let reply = holding(&token).get("/api/whoami").await;
        assert_mentions(assert_refused(reply, 401, "unauthorized"), &[cause]);
    }
}

#[tokio::test]
async fn keys_rotate_and_unknown_ones_cause_few_fetches() {
    let (old, new) = (Signer::new("old"), Signer::new("new"));
    let (issuer, served) = start_issuer(Value::Null).await;
    let cluster = Cluster::shared().await.unwrap();
    let bearer = cluster.directory.join("service account");
    std::fs::write(&bearer, "first\r\n").unwrap();
    let settings =
        json!({"issuer": issuer, "jwks_url": format!("{issuer}/keys"), "bearer_file": bearer});
    let site = site_trusting(cluster, settings).await;
    let whoami = async |signer: &Signer| {
        let token = signer.sign(&claims(&issuer, json!({})));
        Api::new(site.publisher().url(), &token).get("/api/whoami").await
    };
    let accepted = async |signer| {
        until("the key to be fetched", async || whoami(signer).await.unwrap().success().ok()).await
    };

    assert_refused(whoami(&old).await, 503, "service_unavailable");
    served.lock().unwrap().keys = old.key_set();
    accepted(&old).await.unwrap();
    let strangers = futures::future::join_all((0..40).map(|_| whoami(&new))).await;
    strangers.into_iter().for_each(|reply| drop(assert_refused(reply, 401, "unauthorized")));

    std::fs::write(&bearer, "second").unwrap();
    served.lock().unwrap().keys = new.key_set();
    accepted(&new).await.unwrap();
    assert_refused(whoami(&old).await, 401, "unauthorized");
    let fetches = served.lock().unwrap().fetches.clone();
    assert!(fetches.len() < 10, "{fetches:?}");
    assert_eq!(fetches[0].as_deref(), Some("Bearer first"));
    assert_eq!(fetches.last().unwrap().as_deref(), Some("Bearer second"));
}

#[tokio::test]
async fn keys_can_come_from_a_file() {
    let (signer, cluster) = (Signer::new("one"), Cluster::shared().await.unwrap());
    let file = cluster.directory.join("keys.json");
    std::fs::write(&file, format!("\u{feff}{}", signer.key_set())).unwrap();
    let site = site_trusting(cluster, json!({"issuer": "cluster", "jwks_file": file})).await;
    let api = Api::new(site.publisher().url(), &signer.sign(&claims("cluster", json!({}))));
    assert_eq!(done(api.get("/api/whoami").await)["tenant"], "red");
}
