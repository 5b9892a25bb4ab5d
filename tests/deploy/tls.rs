//! TLS to all three services with a private CA. A proxy in front of each service terminates it.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use botferry_harness::{Cluster, Directory, until};
use botferry_tests::{assert_mentions, one_tool, result};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject as _};
use url::Url;

use crate::kubelet::Kubelet;
use crate::manifests::Manifests;
use crate::tools::{outcome, tool};

/// A new CA, and a certificate from it for loopback.
pub struct Authority(Directory);

impl Authority {
    pub fn new(name: &str) -> Self {
        let directory = Directory::new().unwrap();
        let issue = |arguments: &str| {
            let common = "req -x509 -config /dev/null -noenc -newkey ec -pkeyopt group:P-256";
            let mut openssl = tool("openssl", &directory);
            outcome(openssl.args(common.split(' ')).args(arguments.split(' '))).unwrap();
        };
        issue(&format!(
            "-subj /CN={name} -keyout ca.key -out ca.crt -addext basicConstraints=critical,CA:true"
        ));
        issue(
            "-subj /CN=server -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1",
        );
        Self(directory)
    }

    pub fn root(&self) -> String {
        fs::read_to_string(self.0.join("ca.crt")).unwrap()
    }

    pub fn server_certificate(&self) -> PathBuf {
        self.0.join("server.crt")
    }

    pub fn server_key(&self) -> PathBuf {
        self.0.join("server.key")
    }

    fn acceptor(&self) -> TlsAcceptor {
        let certificate = CertificateDer::from_pem_file(self.server_certificate()).unwrap();
        let key = PrivateKeyDer::from_pem_file(self.server_key()).unwrap();
        let config = ServerConfig::builder_with_provider(default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        Arc::new(config.with_single_cert(vec![certificate], key).unwrap()).into()
    }
}

/// Whether each handshake with one service succeeded.
type Handshakes = Arc<Mutex<Vec<bool>>>;

/// Points `url` at a new proxy that speaks only TLS.
async fn put_behind_tls(url: &mut String, scheme: &str, acceptor: TlsAcceptor) -> Handshakes {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut parts = Url::parse(url).unwrap();
    let service = parts.socket_addrs(|| None).unwrap()[0];
    parts.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    parts.set_scheme(scheme).unwrap();
    *url = parts.into();

    let handshakes = Handshakes::default();
    let seen = handshakes.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (handshake, seen) = (acceptor.accept(client), seen.clone());
            tokio::spawn(async move {
                let client = handshake.await;
                seen.lock().unwrap().push(client.is_ok());
                tokio::io::copy_bidirectional(&mut client?, &mut TcpStream::connect(service).await?)
                    .await
            });
        }
    });
    handshakes
}

/// Services with certificates from `issuer`, and a chart that trusts `trusted`.
async fn install(issuer: &Authority, trusted: &Authority) -> (Kubelet, Manifests, [Handshakes; 3]) {
    let mut cluster = Cluster::shared().await.unwrap();
    let handshakes = [
        put_behind_tls(&mut cluster.amqp_url, "amqps", issuer.acceptor()).await,
        put_behind_tls(&mut cluster.mongo_url, "mongodb", issuer.acceptor()).await,
        put_behind_tls(&mut cluster.s3_endpoint, "https", issuer.acceptor()).await,
    ];
    // Without a direct connection, the driver would learn the address behind the proxy.
    cluster.mongo_url += "?tls=true&tlsCAFile=/etc/botferry/ca/ca.crt&directConnection=true";
    let mut kubelet = Kubelet::new(cluster);
    kubelet.objects["authorities"] = json!({"root.pem": trusted.root()});
    let chart =
        kubelet.render(json!({"privateCa": {"configMap": "authorities", "key": "root.pem"}}));
    (kubelet, chart, handshakes)
}

#[tokio::test]
async fn a_run_goes_through_tls_to_all_three_services() {
    let authority = Authority::new("Ours");
    let (mut kubelet, chart, handshakes) = install(&authority, &authority).await;
    let publisher = kubelet.start(chart.pod("botferry-publisher")).await;
    let _runner = kubelet.start(chart.pod("botferry-runner-default")).await;

    let source = one_tool("echo sealed | tee file");
    let run = publisher.api().run(&json!({"source": source})).await.unwrap();
    assert_eq!(result(&run, "step"), "sealed");
    for service in handshakes {
        assert!(service.lock().unwrap().contains(&true));
    }
}

#[tokio::test]
async fn certificates_from_another_authority_are_refused() {
    let (mut kubelet, chart, handshakes) =
        install(&Authority::new("Theirs"), &Authority::new("Ours")).await;
    let runner = kubelet.server(chart.pod("botferry-runner-default"));
    let mut runner = runner.start_unready().await.unwrap();

    let readiness = until("a handshake with each service", || async {
        let tried = handshakes.iter().all(|service| !service.lock().unwrap().is_empty());
        let readiness = runner.api().get("/readyz").await.unwrap();
        tried.then_some(readiness)
    });
    let refusals = ["run store: not ready", "blob store: not ready", "broker: not ready"];
    assert_mentions(readiness.await.unwrap().body, &refusals);
    runner.logged("UnknownIssuer").await.unwrap();
    for service in handshakes {
        assert!(!service.lock().unwrap().contains(&true));
    }
}
