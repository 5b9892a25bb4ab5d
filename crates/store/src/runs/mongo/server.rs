//! Refuses at the start a server on which some later write would fail for ever.

use mongodb::{Client, bson::doc};
use serde::Deserialize;

use super::errors::{STORE, ask};
use crate::StoreError;

/// That of MongoDB 8.0, which brought `bulkWrite`.
const WIRE_VERSION_MIN: i32 = 25;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hello {
    max_wire_version: i32,
    set_name: Option<String>,
    /// Only a `mongos` sends it.
    msg: Option<String>,
}

impl Hello {
    fn flaw(&self) -> Option<&'static str> {
        if self.max_wire_version < WIRE_VERSION_MIN {
            Some("the server is older than MongoDB 8.0, which Botferry needs")
        } else if self.set_name.is_none() && self.msg.is_none() {
            Some("the server is in no replica set, and Botferry needs one for its transactions")
        } else {
            None
        }
    }
}

pub(super) async fn check(client: &Client) -> Result<(), StoreError> {
    let reply = ask(client.database("admin").run_command(doc! {"hello": 1})).await?;
    // A member whose set is still being formed names no set yet.
    if reply.contains_key("isreplicaset") {
        return Err(StoreError::unavailable(STORE, "its replica set has not been initiated"));
    }
    let hello: Hello = mongodb::bson::deserialize_from_document(reply)
        .map_err(|error| StoreError::unusable(STORE, error))?;
    hello.flaw().map_or(Ok(()), |flaw| Err(StoreError::unusable(STORE, flaw)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_server_and_a_lone_one_are_named() {
        let flaw = |reply| mongodb::bson::deserialize_from_document::<Hello>(reply).unwrap().flaw();
        assert!(flaw(doc! {"maxWireVersion": 24, "setName": "a"}).unwrap().contains("8.0"));
        assert!(flaw(doc! {"maxWireVersion": 25}).unwrap().contains("replica set"));
        assert_eq!(flaw(doc! {"maxWireVersion": 25, "setName": "a"}), None);
        assert_eq!(flaw(doc! {"maxWireVersion": 25, "msg": "isdbgrid"}), None);
    }
}
