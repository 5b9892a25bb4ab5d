//! The rule is tested on addresses alone. Only the tests' own listeners on loopback are dialled.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use botferry_egress::{AddressRule, Egress, EgressError, Redirects};
use tokio::{
    io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader},
    net::TcpListener,
};

fn egress(allowed: &str) -> Egress {
    Egress::new(allowed.parse().unwrap())
}

fn refused(host: &str) -> EgressError {
    EgressError::Refused { host: host.into() }
}

/// Redirects `/to/URL` to that URL and `/again` to itself. Gives its port and a count of requests.
async fn serve(host: &str) -> (u16, Arc<AtomicUsize>) {
    let listener = TcpListener::bind((host, 0)).await.unwrap();
    let (port, requests) = (listener.local_addr().unwrap().port(), Arc::new(AtomicUsize::new(0)));
    let count = requests.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            count.fetch_add(1, SeqCst);
            let mut lines = BufReader::new(socket).lines();
            let first = lines.next_line().await.unwrap().unwrap();
            while !lines.next_line().await.unwrap().unwrap().is_empty() {}
            let path = first.split(' ').nth(1).unwrap();
            let head = match path.strip_prefix("/to/").or((path == "/again").then_some(path)) {
                Some(target) => format!("302 Found\r\nlocation: {target}"),
                None => "200 OK".into(),
            };
            let reply =
                format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
            lines.get_mut().write_all(reply.as_bytes()).await.unwrap();
        }
    });
    (port, requests)
}

async fn get(egress: &Egress, url: &str, redirects: Redirects) -> Result<u16, EgressError> {
    let url = egress.check(url)?;
    Ok(egress.client_for(&url, redirects)?.get(url).send().await?.status().as_u16())
}

#[test]
fn only_public_addresses_are_permitted() {
    let special = "0.0.0.0 10.0.0.1 100.64.0.0 100.100.100.200 127.0.0.1 127.255.255.255 \
        168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.168.1.1 198.19.0.1 \
        224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 ::ffff:169.254.169.254 \
        ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2001::1 2001:db8::1 2002:7f00:1:: \
        fd00:ec2::254 fe80::1 fec0::1 ff02::1";
    let public = "1.1.1.1 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255 \
        ::ffff:1.1.1.1 64:ff9b::1.1.1.1 2001:200::1 2606:4700::1";
    for (addresses, expected) in [(special, false), (public, true)] {
        for address in addresses.split(' ') {
            let permitted = AddressRule::default().permits(address.parse().unwrap());
            assert_eq!(permitted, expected, "{address}");
        }
    }
}

#[test]
fn the_operator_opens_ranges_and_nothing_more() {
    let rule: AddressRule = "10.2.0.0/16, fd00::7,".parse().unwrap();
    let permits = |address: &str| rule.permits(address.parse().unwrap());
    assert!(permits("10.2.9.9") && permits("::ffff:10.2.9.9") && permits("fd00::7"));
    assert!(!permits("10.3.0.0") && !permits("fd00::8"));
    assert!("10.0.0.0/33".parse::<AddressRule>().unwrap_err().contains("10.0.0.0/33"));
}

#[test]
fn every_spelling_of_an_address_is_judged() {
    for host in ["127.1", "2130706433", "0x7f.0.0.1", "0177.0.0.1", "a.example@127.0.0.1."] {
        assert_eq!(egress("").check(&format!("http://{host}/")), Err(refused("127.0.0.1")));
    }
    assert_eq!(egress("").check("https://[::1]/"), Err(refused("::1")));
    let longest = format!("{:x<8192}", "https://a.example/");
    assert!(egress("").check(&longest).is_ok());
    for url in ["file:///etc/hosts", "a.example", "http://", &format!("{longest}x")] {
        assert!(matches!(egress("").check(url), Err(EgressError::InvalidUrl(_))), "{url}");
    }
}

#[tokio::test]
async fn a_name_is_judged_by_what_it_resolves_to() {
    let (port, requests) = serve("127.0.0.1").await;
    let url = format!("http://localhost:{port}/");
    assert_eq!(get(&egress(""), &url, Redirects::Return).await, Err(refused("localhost")));
    assert_eq!(requests.load(SeqCst), 0);
    assert_eq!(get(&egress("127.0.0.1"), &url, Redirects::Return).await, Ok(200));
}

#[tokio::test]
async fn each_redirect_is_judged() {
    let ((outer, _), (inner, requests)) = (serve("127.0.0.2").await, serve("127.0.0.1").await);
    for host in ["127.0.0.1", "localhost"] {
        let url = format!("http://127.0.0.2:{outer}/to/http://{host}:{inner}/");
        let before = requests.load(SeqCst);
        assert_eq!(get(&egress("127.0.0.2"), &url, Redirects::Follow).await, Err(refused(host)));
        let open = egress("127.0.0.1,127.0.0.2");
        assert_eq!(get(&open, &url, Redirects::Return).await, Ok(302));
        assert_eq!(requests.load(SeqCst), before);
        assert_eq!(get(&open, &url, Redirects::Follow).await, Ok(200));
    }
}

#[tokio::test]
async fn redirects_end() {
    let (port, requests) = serve("127.0.0.1").await;
    let url = format!("http://127.0.0.1:{port}/again");
    let ended = get(&egress("127.0.0.1"), &url, Redirects::Follow).await;
    assert!(matches!(ended, Err(EgressError::Failed(why)) if why.contains("too many redirects")));
    assert_eq!(requests.load(SeqCst), 11);
}
