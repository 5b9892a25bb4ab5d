//! Lists a fresh checkout's files with their digests, once for each commit that a mirror serves.

use std::{
    fs::{self, File},
    io::{self, Read as _},
    path::{Path, PathBuf},
};

use botferry_ledger::{Blob, CheckoutListing, Ledger, patiently};
use botferry_types::{Digest, Hasher, Tenant};

use crate::{attempt::Abort, scratch::Site};

const READ_BYTES: usize = 64 << 10;

/// `note` is where the mirror keeps the listing.
pub async fn store(
    ledger: &Ledger,
    tenant: &Tenant,
    site: &Site,
    note: PathBuf,
) -> Result<Digest, Abort> {
    let (workspace, draft) = (site.workspace(), format!("{}/listing", site.path()));
    let read = move || {
        let text = fs::read(&note).or_else(|_| {
            let mut listing = CheckoutListing::default();
            list(workspace.as_ref(), "", &mut listing, &mut vec![0; READ_BYTES])?;
            let text = serde_json::to_vec(&listing).expect("plain data");
            // The mirror may have dropped the commit since.
            let _ = fs::write(&draft, &text).and_then(|()| fs::rename(&draft, &note));
            Ok::<_, io::Error>(text)
        });
        text.map(Blob::new)
    };
    let blob = site.lock.off_thread(read).await.map_err(|error| Abort::not_materialized(&error))?;
    patiently(|| ledger.store(tenant, vec![blob.clone()])).await?;
    Ok(blob.digest)
}

fn list(
    directory: &Path,
    prefix: &str,
    listing: &mut CheckoutListing,
    buffer: &mut [u8],
) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let (kind, name) = (entry.file_type()?, entry.file_name());
        let path = format!("{prefix}{}", name.to_string_lossy());
        if kind.is_dir() && name != ".git" {
            list(&entry.path(), &format!("{path}/"), listing, buffer)?;
        } else if kind.is_file() {
            let (mut file, mut hasher, mut bytes) =
                (File::open(entry.path())?, Hasher::default(), 0);
            while let count @ 1.. = file.read(buffer)? {
                hasher.update(&buffer[..count]);
                bytes += count as u64;
            }
            listing.files.insert(path, (hasher.finish().hex(), bytes));
        }
    }
    Ok(())
}
