//! Writes a tree into a directory that holds none of its entries but directories.
//!
//! Every other entry is created anew, and never through a link. Directories get their modes and times
//! last, innermost first, because filling one needs access to it and changes its time.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path, time::SystemTime};

use rustix::{
    fs::{self, AtFlags, Mode, OFlags, Timespec, Timestamps},
    io::Errno,
};

use crate::{
    Blobs, WorkspaceError,
    changes::Identity,
    disk::{self, Cursor, GUARDED, Moment, Status},
    error::failed,
    packs::{self, Locations},
    scan::open_root,
    tree::{CHUNK_BYTES, Item, Node, Tree},
};

/// How far the writing of one file has come. Its chunks arrive in the order of their packs.
#[derive(Clone, Default)]
struct Progress {
    chunks_written: usize,
    /// As of the last write.
    status: Option<Status>,
}

pub(crate) fn restore(
    dir: &Path,
    tree: &mut Tree,
    locations: &Locations,
    blobs: &mut dyn Blobs,
) -> Result<(), WorkspaceError> {
    let mut cursor = Cursor::new(open_root(dir)?);
    let mut progress = vec![Progress::default(); tree.0.len()];
    for (item, progress) in tree.0.iter().zip(&mut progress) {
        create(&mut cursor, item, progress).map_err(failed("restore", &item.path))?;
    }

    let wanted = tree.0.iter().enumerate().flat_map(|(at, item)| {
        let offsets = (0..).step_by(CHUNK_BYTES as usize);
        item.node.chunks().iter().zip(offsets).map(move |(chunk, offset)| (*chunk, (at, offset)))
    });
    packs::fetch(wanted, locations, blobs, |(at, offset), chunk, _| {
        let item = &tree.0[at];
        write(&mut cursor, item, &mut progress[at], offset, chunk)
            .map_err(failed("restore", &item.path))
    })?;

    // No tool has started yet, so a file that has settled by now holds what was written.
    let now = SystemTime::now();
    for (item, progress) in tree.0.iter_mut().zip(progress).rev() {
        item.proof = progress.status.and_then(|status| status.settled(now));
        item.identity = progress.status.map(Identity::of_given);
        finish_directory(&mut cursor, item).map_err(failed("restore", &item.path))?;
    }
    Ok(())
}

/// Creates an entry that has no content to wait for.
fn create(cursor: &mut Cursor, item: &Item, progress: &mut Progress) -> io::Result<()> {
    let name = item.path.name();
    match &item.node {
        Node::Directory { .. } => {
            match fs::mkdirat(cursor.parent_of(&item.path)?.fd()?, name, Mode::RWXU) {
                Err(Errno::EXIST) => {}
                made => made?,
            }
        }
        Node::Symlink { modified, target } => {
            let parent = cursor.parent_of(&item.path)?.fd()?;
            fs::symlinkat(&target[..], parent, name)?;
            fs::utimensat(parent, name, &times(*modified), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Node::File { content, .. } if content.bytes == 0 => write(cursor, item, progress, 0, &[])?,
        Node::File { .. } | Node::LeftOut | Node::Removed => {}
    }
    Ok(())
}

fn write(
    cursor: &mut Cursor,
    item: &Item,
    progress: &mut Progress,
    offset: u64,
    chunk: &[u8],
) -> io::Result<()> {
    let parent = cursor.parent_of(&item.path)?.fd()?;
    let create =
        if progress.status.is_none() { OFlags::CREATE | OFlags::EXCL } else { OFlags::empty() };
    let flags = OFlags::WRONLY | GUARDED | create;
    let file = File::from(fs::openat(parent, item.path.name(), flags, Mode::RUSR | Mode::WUSR)?);
    // A hard link put in its place would lead outside.
    if let Some(before) = progress.status
        && before.identity != Status::of(&file)?.identity
    {
        return Err(io::Error::other("another process replaced it"));
    }
    file.write_all_at(chunk, offset)?;
    progress.chunks_written += 1;
    if let Node::File { mode, modified, content } = &item.node
        && progress.chunks_written >= content.chunks().len()
    {
        set_attributes(&file, *mode, *modified)?;
    }
    progress.status = Some(Status::of(&file)?);
    Ok(())
}

fn finish_directory(cursor: &mut Cursor, item: &Item) -> io::Result<()> {
    let Node::Directory { mode, modified } = item.node else { return Ok(()) };
    let parent = cursor.parent_of(&item.path)?.fd()?;
    let flags = OFlags::DIRECTORY | GUARDED;
    let directory = fs::openat(parent, item.path.name(), flags, Mode::empty())?;
    set_attributes(&directory.into(), mode, modified)
}

fn set_attributes(file: &File, mode: u32, modified: Moment) -> io::Result<()> {
    fs::futimens(file, &times(modified))?;
    Ok(fs::fchmod(file, disk::mode(mode))?)
}

fn times(modified: Moment) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        last_modification: Timespec { tv_sec: modified.seconds, tv_nsec: modified.nanos.into() },
    }
}
