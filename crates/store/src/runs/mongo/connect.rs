//! Turns a URL into a client. The URL cannot weaken durability, and no error shows its password.

use mongodb::{
    Client, Database,
    options::{ClientOptions, ReadConcern, ReadPreference, WriteConcern},
};

use super::errors::{STORE, WAIT_TIME_MAX, ask, store_error};
use crate::StoreError;

pub(super) async fn database(url: &str, may_resend: bool) -> Result<Database, StoreError> {
    // The parser's errors give positions and never quote the URL.
    let mut options = ask(ClientOptions::parse(url)).await?;
    let name = options.default_database.clone().ok_or_else(|| {
        StoreError::unusable(STORE, "the URL names no database: add a path, such as /botferry")
    })?;

    let mut durable = WriteConcern::majority();
    durable.journal = Some(true);
    durable.w_timeout = Some(WAIT_TIME_MAX);
    options.write_concern = Some(durable);
    if !may_resend {
        options.retry_writes = Some(false);
    }
    options.read_concern = Some(ReadConcern::majority());
    options.selection_criteria = Some(ReadPreference::Primary.into());
    options.server_selection_timeout.get_or_insert(WAIT_TIME_MAX);
    options.connect_timeout.get_or_insert(WAIT_TIME_MAX);
    options.app_name.get_or_insert_with(|| "botferry".into());
    Ok(Client::with_options(options).map_err(store_error)?.database(&name))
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
        let database = database(&format!("mongodb://{host}/runs?{weak}"), true).await.unwrap();
        let writes = database.client().write_concern().unwrap();
        assert_eq!((&writes.w, writes.journal), (&Some(Acknowledgment::Majority), Some(true)));
        assert_eq!(database.read_concern(), Some(&ReadConcern::majority()));
        assert_eq!(database.selection_criteria(), Some(&ReadPreference::Primary.into()));
    }
}
