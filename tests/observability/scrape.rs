//! Reads `/metrics` as a stranger does.

use std::collections::BTreeMap;

use botferry_harness::{Api, Server, until};

/// Values by series, written as the server writes them.
pub type Scrape = BTreeMap<String, f64>;

pub async fn scrape(server: &Server) -> Scrape {
    let reply =
        Api::new(server.url(), "no token").get("/metrics").await.unwrap().success().unwrap();
    let text = reply.as_str().unwrap().strip_suffix("# EOF\n").unwrap();
    let samples = text.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        (series.to_owned(), value.parse().unwrap())
    });
    samples.collect()
}

/// The first scrape that has all these values.
pub async fn comes_to(server: &Server, expected: &[(&str, u32)]) -> Scrape {
    let has_all = |scrape: &Scrape| {
        expected.iter().all(|(series, value)| scrape.get(*series) == Some(&f64::from(*value)))
    };
    let found = until("the metrics", || async { Some(scrape(server).await).filter(has_all) });
    match found.await {
        Ok(scrape) => scrape,
        Err(error) => panic!("{error}: {expected:#?} is not in {:#?}", scrape(server).await),
    }
}
