//! How large a workspace may be. A scan and a saved index are held to the same limits.

use crate::WorkspaceError;

/// The most that one blob holds, so that a blob always fits in memory.
pub const BLOB_BYTES_MAX: usize = 16 << 20;

/// The sum of all file sizes: what a recovery may have to download.
pub const WORKSPACE_BYTES_MAX: u64 = 2 << 30;

/// Each entry costs memory, and a system call after every tool. Linux's source has about 100,000.
pub const ENTRIES_MAX: usize = 500_000;

/// The components of a path. A scan holds one descriptor open for each.
pub const DEPTH_MAX: usize = 128;

/// The sum of all paths and link targets, which stay in memory.
pub const NAME_BYTES_MAX: usize = 64 << 20;

/// The sizes seen so far.
#[derive(Default)]
pub(crate) struct Tally {
    entries: usize,
    name_bytes: usize,
    bytes: u64,
}

impl Tally {
    /// Counts an entry, and says whether it is still within the limit.
    pub fn admit_entry(&mut self) -> bool {
        self.entries += 1;
        self.entries <= ENTRIES_MAX
    }

    /// Counts a file's size, and says whether it is still within the limit.
    pub fn admit_bytes(&mut self, bytes: u64) -> bool {
        self.bytes = self.bytes.saturating_add(bytes);
        self.bytes <= WORKSPACE_BYTES_MAX
    }

    pub fn add_name(&mut self, bytes: usize) -> Result<(), WorkspaceError> {
        self.name_bytes += bytes;
        if self.name_bytes > NAME_BYTES_MAX {
            return Err(WorkspaceError::NamesTooLarge { bytes_max: NAME_BYTES_MAX });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_admits_its_own_value_and_no_more() {
        let mut tally = Tally::default();
        assert!((0..ENTRIES_MAX).all(|_| tally.admit_entry()));
        assert!(!tally.admit_entry());
        assert!(tally.admit_bytes(WORKSPACE_BYTES_MAX));
        assert!(!tally.admit_bytes(1));
        assert!(!tally.admit_bytes(u64::MAX));
        assert!(tally.add_name(NAME_BYTES_MAX).is_ok());
        assert!(tally.add_name(1).is_err());
    }
}
