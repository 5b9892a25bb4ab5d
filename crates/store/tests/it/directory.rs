use std::{fs, os::unix::fs::PermissionsExt, sync::Arc};

use botferry_store::{BLOB_STORED_BYTES_MAX, BlobStore, DirectoryBlobs, Fetched, blob_key};
use botferry_types::Digest;

use crate::{
    blob_contract::Handle,
    support::{assert_unavailable, fresh_name, name},
};

async fn with_store(case: impl AsyncFnOnce(Handle)) {
    let home = tempfile::tempdir().unwrap();
    let root = home.path().join("mes données").join(fresh_name());
    case(Arc::new(DirectoryBlobs::open(&root).unwrap())).await;
}

blob_contract!(with_store);

#[tokio::test]
async fn a_blob_is_one_private_file_and_damage_is_not_absence() {
    let home = tempfile::tempdir().unwrap();
    let root = home.path().join("blobs");
    let store = DirectoryBlobs::open(&root).unwrap();
    let (tenant, digest) = (name("t"), Digest::of("a"));
    store.prepare().await.unwrap();
    for _ in 0..2 {
        store.put(&tenant, &digest, "a".into()).await.unwrap();
    }
    let path = root.join(blob_key(&tenant, &digest));
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    for own in path.ancestors().take_while(|path| path.starts_with(&root)) {
        assert_eq!(own.metadata().unwrap().permissions().mode() & 0o077, 0, "{own:?}");
    }

    fs::File::create(&path).unwrap().set_len(BLOB_STORED_BYTES_MAX as u64 + 1).unwrap();
    assert_eq!(store.get(&tenant, &digest).await.unwrap(), Fetched::Oversized);
    fs::remove_file(&path).unwrap();
    fs::create_dir(&path).unwrap();
    assert_unavailable(store.get(&tenant, &digest).await, "directory");
}
