//! How much a tenant may keep.

use botferry_tests::{Site, assert_mentions, one_tool};
use mongodb::bson::doc;

#[tokio::test]
async fn a_tenant_keeps_ten_thousand_of_each_kind() {
    let site = Site::without_runner().await;
    let client = mongodb::Client::with_uri_str(&site.settings().mongo_url).await.unwrap();
    let records = client.default_database().unwrap().collection("records");
    site.write_local("value", "long enough");
    for name in ["a", "b"] {
        site.write_local(&format!("{name}/main.bot"), one_tool("true"));
    }
    for (prefix, what, command) in [
        ("token/", "tokens", "tokens create NAME --role view"),
        ("schedule/", "schedules", "schedules create NAME a --cron @yearly"),
        ("webhook/", "webhooks", "webhooks create NAME a --format github"),
        ("secret/bots/", "secrets", "secrets set NAME --file value"),
        ("secret/git/", "credentials", "credentials set NAME.invalid --file value"),
        ("bot/", "stored bots", "bots push NAME"),
    ] {
        let others = (1..10_000).map(|number| doc! {"_id": format!("default/{prefix}{number}")});
        records.insert_many(others).await.unwrap();
        site.json(0, &command.replace("NAME", "a")).await;
        let message = site.refused("tenant_full", &command.replace("NAME", "b")).await;
        assert_mentions(message, &["10000", what]);
    }
    site.json(0, "secrets set a --file value").await;
    site.json(0, "secrets rm a").await;
    site.json(0, "secrets set b --file value").await;
}
