//! Turns a URL into a client. The URL cannot weaken durability, and no error shows its password.

use mongodb::{
    Client, Database,
    error::ErrorKind,
    options::{ClientOptions, ReadConcern, ReadPreference, WriteConcern},
};

use super::errors::{STORE, WAIT_TIME_MAX, store_error, timed};
use crate::StoreError;

pub(super) async fn database(url: &str) -> Result<Database, StoreError> {
    let mut options =
        timed(ClientOptions::parse(url)).await.map_err(|error| match *error.kind {
            // The parser quotes pieces of a URL that it cannot split, and any of them may be secret.
            ErrorKind::InvalidArgument { .. } if may_hold_secret(url) => StoreError::unusable(
                STORE,
                "the URL is not valid: write mongodb://USER:PASSWORD@HOST:PORT/DATABASE?OPTIONS, \
             with the password percent-encoded",
            ),
            _ => store_error(error),
        })?;
    let name = options.default_database.clone().ok_or_else(|| {
        StoreError::unusable(STORE, "the URL names no database: add a path, such as /botferry")
    })?;

    let mut durable = WriteConcern::majority();
    durable.journal = Some(true);
    durable.w_timeout = Some(WAIT_TIME_MAX);
    options.write_concern = Some(durable);
    options.read_concern = Some(ReadConcern::majority());
    options.selection_criteria = Some(ReadPreference::Primary.into());
    options.server_selection_timeout.get_or_insert(WAIT_TIME_MAX);
    options.connect_timeout.get_or_insert(WAIT_TIME_MAX);
    options.app_name.get_or_insert_with(|| "botferry".into());
    Ok(Client::with_options(options).map_err(store_error)?.database(&name))
}

fn may_hold_secret(url: &str) -> bool {
    let url = url.to_ascii_lowercase();
    ["@", "password", "token"].iter().any(|sign| url.contains(sign))
}

#[cfg(test)]
mod tests {
    use mongodb::options::Acknowledgment;

    use super::*;

    #[tokio::test]
    async fn a_url_cannot_weaken_durability() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let host = silent.local_addr().unwrap();
        let weak = "w=1&journal=false&readConcernLevel=local&readPreference=secondary";
        let database = database(&format!("mongodb://{host}/runs?{weak}")).await.unwrap();
        let writes = database.client().write_concern().unwrap();
        assert_eq!((&writes.w, writes.journal), (&Some(Acknowledgment::Majority), Some(true)));
        assert_eq!(database.read_concern(), Some(&ReadConcern::majority()));
        assert_eq!(database.selection_criteria(), Some(&ReadPreference::Primary.into()));
    }
}
