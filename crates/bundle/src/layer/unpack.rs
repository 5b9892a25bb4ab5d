//! Writes a layer's files into a new directory. A file costs an open, a write and a close.
//!
//! One thread reads, checks and makes the directories. It hands small files to the others in
//! batches, and writes a batch itself when they are all busy.

use std::{
    fs::File,
    io::{self, BufReader, Read, Write},
    mem,
    os::fd::OwnedFd,
    path::Path,
    sync::mpsc::{self, SyncSender, TrySendError},
    thread,
};

use rustix::fs::{self, AtFlags, Mode, OFlags};

use super::{
    read::{BUFFER_BYTES, Local, Member, read_listed},
    verify::{Tee, decoder},
};
use crate::{
    Exclusion, LayerError, LayerRef,
    disk::DIRECTORY_FLAGS,
    rules::ancestors,
    threads::{THREADS, join},
};

/// Writable, so that removal needs no change of mode.
const DIRECTORY_MODE: Mode = Mode::from_raw_mode(0o755);
/// A batch is about a third of a millisecond of work. A larger file is written as it is read.
const BATCH_FILES: usize = 16;
const BATCH_BYTES: usize = 128 << 10;
/// What waits for one thread, so that it has work while the reader writes.
const WAITING_BATCHES_MAX: usize = 3;

/// Checks a layer's tar while it writes the files, read-only, into `into`, which must not exist.
/// After an error, nothing in `into` may be used, and the caller removes it.
pub fn unpack_layer(tar: impl Read, layer: &LayerRef, into: &Path) -> Result<(), LayerError> {
    unpack(Local(tar), layer, into)
}

/// As [`unpack_layer`], from a stored layer, whose tar goes to `tar_out` on the way. After an
/// error, discard that too.
pub fn unpack_stored(
    gzip: impl Read,
    layer: &LayerRef,
    into: &Path,
    mut tar_out: impl Write,
) -> Result<(), LayerError> {
    unpack(Tee { from: decoder(gzip), to: &mut tar_out }, layer, into)?;
    Ok(tar_out.flush()?)
}

fn unpack(tar: impl Read, layer: &LayerRef, into: &Path) -> Result<(), LayerError> {
    let target = &Target::create(into)?;
    let tar = BufReader::with_capacity(layer.bytes.clamp(1, BUFFER_BYTES as u64) as usize, tar);
    let helpers = (layer.files / (2 * BATCH_FILES)).min(*THREADS - 1);
    thread::scope(|scope| {
        let start = |_| {
            let (sender, batches) = mpsc::sync_channel(WAITING_BATCHES_MAX);
            (sender, scope.spawn(move || batches.iter().try_for_each(|batch| target.write(batch))))
        };
        let (senders, helpers): (Vec<_>, Vec<_>) = (0..helpers).map(start).unzip();
        let (mut batch, mut previous_path) = (Batch::default(), String::new());
        read_listed(tar, layer, |member, copy_to| {
            let name = member.path.rsplit('/').next().unwrap_or_default();
            if Exclusion::of_name(name, false) == Some(Exclusion::AuthorDocument) {
                return Ok(());
            }
            target.create_directories(&member.path, &previous_path)?;
            previous_path.clone_from(&member.path);
            if member.size > BATCH_BYTES as u64 {
                return copy_to(&mut target.create_file(member)?);
            }
            batch.members.push(member.clone());
            copy_to(&mut batch.contents)?;
            if batch.members.len() == BATCH_FILES || batch.contents.len() >= BATCH_BYTES {
                offer(mem::take(&mut batch), &senders).map_or(Ok(()), |left| target.write(left))?;
            }
            Ok(())
        })?;
        drop(senders);
        target.write(batch)?;
        Ok(helpers.into_iter().try_for_each(join)?)
    })
}

#[derive(Default)]
struct Batch {
    members: Vec<Member>,
    /// End to end.
    contents: Vec<u8>,
}

/// Gives the batch back if no thread has room for it.
fn offer(batch: Batch, senders: &[SyncSender<Batch>]) -> Option<Batch> {
    senders.iter().try_fold(batch, |batch, sender| match sender.try_send(batch) {
        Ok(()) => None,
        Err(TrySendError::Full(batch) | TrySendError::Disconnected(batch)) => Some(batch),
    })
}

struct Target {
    root: OwnedFd,
    /// Whether the umask takes bits away, which then have to be put back.
    masked: bool,
}

impl Target {
    fn create(path: &Path) -> io::Result<Self> {
        fs::mkdir(path, DIRECTORY_MODE)?;
        let root = fs::open(path, DIRECTORY_FLAGS, Mode::empty())?;
        let masked = !Mode::from_raw_mode(fs::fstat(&root)?.st_mode).contains(DIRECTORY_MODE);
        if masked {
            fs::fchmod(&root, DIRECTORY_MODE)?;
        }
        Ok(Self { root, masked })
    }

    /// Paths are sorted, so a directory exists already exactly if the previous file is in it.
    fn create_directories(&self, path: &str, previous_path: &str) -> io::Result<()> {
        for directory in ancestors(path) {
            if !previous_path.starts_with(&path[..=directory.len()]) {
                fs::mkdirat(&self.root, directory, DIRECTORY_MODE)?;
                if self.masked {
                    fs::chmodat(&self.root, directory, DIRECTORY_MODE, AtFlags::empty())?;
                }
            }
        }
        Ok(())
    }

    fn create_file(&self, Member { path, executable, .. }: &Member) -> io::Result<File> {
        let mode = Mode::from_raw_mode(if *executable { 0o555 } else { 0o444 });
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::openat(&self.root, path, flags, mode)?;
        if self.masked {
            fs::fchmod(&file, mode)?;
        }
        Ok(file.into())
    }

    fn write(&self, Batch { members, contents }: Batch) -> io::Result<()> {
        let mut rest = &contents[..];
        for member in &members {
            let content;
            (content, rest) = rest.split_at(member.size as usize);
            self.create_file(member)?.write_all(content)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Layer, tree::Content};

    /// Puts a file in the way of the layer's first, which goes to another thread if there is one.
    struct Obstructing<'a>(&'a [u8], Option<std::path::PathBuf>);

    impl Read for Obstructing<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.1.take().map(File::create).transpose()?;
            self.0.read(buffer)
        }
    }

    #[test]
    fn a_file_that_another_thread_cannot_write_fails_the_layer() {
        let content = Content { data: "x".into(), executable: false };
        let paths: Vec<_> = (0..8 * BATCH_FILES).map(|number| format!("{number:03}")).collect();
        let files: Vec<_> = paths.iter().map(|path| (path.as_str(), &content)).collect();
        let Layer { digest, tar } = Layer::of(&files);
        let layer =
            LayerRef { name: "a".into(), digest, bytes: tar.len() as u64, files: files.len() };
        let disk = tempfile::tempdir().unwrap();
        let into = disk.path().join("a");

        let unpacked = unpack_layer(Obstructing(&tar, Some(into.join("000"))), &layer, &into);

        assert!(matches!(unpacked, Err(LayerError::Io(_))), "{unpacked:?}");
    }
}
