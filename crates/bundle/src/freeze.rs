//! The four ways to a frozen collection: a path, a name, inline source, and stored layers.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
};

use botferry_lang::{Compilation, compile, saved::composed};
use bytes::Bytes;

use crate::{
    Catalog, Excluded, FileInfo, FreezeError, InvalidSnapshot, Layer, LayerRef, RootKind,
    SNAPSHOT_FORMAT, Snapshot, Witness, archive,
    catalog::{Authority, parse_name},
    composed::Composed,
    disk::DiskTree,
    error::shown,
    layer::files_of,
    mount,
    recorder::Recorder,
    rules::{MAIN, check_path, split_top},
    tree::{Content, Files, Tree},
};

/// No bot's name starts with a dot, so this hides none.
const INLINE_ROOT: &str = ".inline";
/// For a bot directly in `/`.
const UNNAMED_ROOT: &str = "root";

#[derive(Debug)]
pub struct Frozen {
    pub snapshot: Snapshot,
    /// In the order of the snapshot's layers.
    pub layers: Vec<Layer>,
    /// Sorted by their path in the collection, as is `excluded`.
    pub files: Vec<FileInfo>,
    pub excluded: Vec<Excluded>,
    /// Compiled from `layers` and nothing else. Compile errors, a missing child too, are in here.
    pub compilation: Compilation,
    /// See [`Snapshot::bot`].
    pub bot: String,
    pub witness: Witness,
}

/// Freezes a bundle directory, a `.bot` file or a `.botz` archive, with children from beside it.
pub fn freeze_path(path: &Path) -> Result<Frozen, FreezeError> {
    mount::unswapped(path, || freeze_path_once(path))
}

fn freeze_path_once(path: &Path) -> Result<Frozen, FreezeError> {
    let given = &path.to_string_lossy();
    let not_a_bot = || FreezeError::NotABot { path: shown(given) };
    let path = resolve(path)?;
    let beside = |path: &Path| Catalog::new(path.parent().map(Path::to_owned));
    let (directory, entry, kind) = match path.extension().and_then(|ending| ending.to_str()) {
        _ if path.is_dir() => (&*path, MAIN, RootKind::Bundle),
        Some("botz" | "zip") => {
            let root = root_name(&path.with_extension(""))?;
            let (files, excluded) = archive::read(&path, given, &root)?;
            let mut recorder =
                Recorder::new(&root, RootKind::Bundle, beside(&path), Witness::default());
            recorder.excluded.extend(excluded);
            return freeze(recorder.with_root(files), MAIN)?.ok_or_else(not_a_bot);
        }
        Some("bot") => {
            let directory = path.parent().ok_or_else(not_a_bot)?;
            let entry = path.file_name().and_then(|name| name.to_str()).ok_or_else(not_a_bot)?;
            let has = |name| directory.join(name).exists();
            let is_bundle = has(MAIN) && (has("manifest.yaml") || has("skills/"));
            (directory, entry, if is_bundle { RootKind::Bundle } else { RootKind::Loose })
        }
        _ => return Err(not_a_bot()),
    };
    let root = root_name(directory)?;
    let mut witness = Witness::default();
    let files = resolve(&mount::files_of(directory))?;
    let tree = Composed::new(DiskTree::open(&root, &files, &mut witness)?.ok_or_else(not_a_bot)?);
    let recorder = Recorder::new(&root, kind, beside(directory), witness).with_root(tree);
    freeze(recorder, &composed(entry))?.ok_or_else(not_a_bot)
}

/// Freezes the catalog's bot `NAME` or `NAME/FILE.bot`. The name may be any text.
pub fn freeze_named(catalog: &Catalog, name: &str) -> Result<Frozen, FreezeError> {
    let name = &*composed(name);
    let (root, entry) = parse_name(name)?;
    catalog.pinned(|catalog, witness| {
        let mut recorder = Recorder::new(root, RootKind::Loose, catalog, witness);
        if recorder.has_main(root)? {
            recorder.kind = RootKind::Bundle;
        }
        freeze(recorder, entry)?.ok_or_else(|| FreezeError::BotNotFound { name: name.into() })
    })
}

/// Freezes source text. Its children, `../NAME/FILE.bot`, come from the catalog.
pub fn freeze_inline(catalog: &Catalog, source: &str) -> Result<Frozen, FreezeError> {
    catalog.pinned(|catalog, witness| {
        let mut files = Files::default();
        let content =
            Content { data: Bytes::copy_from_slice(source.as_bytes()), executable: false };
        files.insert(format!("{INLINE_ROOT}/{MAIN}"), content)?;
        let recorder =
            Recorder::new(INLINE_ROOT, RootKind::Inline, catalog, witness).with_root(files);
        Ok(freeze(recorder, MAIN)?.expect("the root holds the source"))
    })
}

/// Verifies the tars of a snapshot's layers, given in its order, and compiles from them alone.
pub fn thaw(snapshot: &Snapshot, tars: Vec<Bytes>) -> Result<Frozen, FreezeError> {
    snapshot.validate()?;
    if tars.len() != snapshot.layers.len() {
        let reason = format!("it has {} layers, but {} came", snapshot.layers.len(), tars.len());
        return Err(InvalidSnapshot::because(reason).into());
    }
    let (mut all, mut trees, mut layers) = (Files::default(), BTreeMap::new(), Vec::new());
    for (layer, tar) in snapshot.layers.iter().zip(tars) {
        let tree = Files::of_layer(layer, &tar)?;
        for (path, content) in tree.iter() {
            all.insert(path.into(), content.clone())?;
        }
        trees.insert(layer.name.clone(), tree);
        layers.push(Layer { digest: layer.digest, tar });
    }
    let mut recorder = Recorder::new(&snapshot.root, snapshot.kind, trees, Witness::default());
    let compilation = record(&mut recorder, &snapshot.entry_path())?
        .ok_or_else(|| InvalidSnapshot::because("its root layer does not hold its entry"))?;
    Ok(Frozen {
        snapshot: snapshot.clone(),
        layers,
        files: all.infos(),
        excluded: recorder.excluded.into_iter().collect(),
        compilation,
        bot: snapshot.bot(),
        witness: recorder.witness,
    })
}

impl Files {
    /// Verifies the tar.
    pub(crate) fn of_layer(layer: &LayerRef, tar: &Bytes) -> Result<Self, FreezeError> {
        let corrupt = |source| FreezeError::CorruptLayer { name: layer.name.clone(), source };
        let mut files = Self::default();
        for (path, content) in files_of(tar, layer).map_err(corrupt)? {
            files.insert(format!("{}/{path}", layer.name), content)?;
        }
        Ok(files)
    }
}

impl Authority for BTreeMap<String, Files> {
    fn tree(&mut self, name: &str, _: &mut Witness) -> Result<Option<Box<dyn Tree>>, FreezeError> {
        Ok(self.remove(name).map(|files| Box::new(files) as _))
    }
}

/// Compiles through the recorder. `None` if the entry is not there.
fn record(recorder: &mut Recorder, entry_path: &str) -> Result<Option<Compilation>, FreezeError> {
    check_path(entry_path)
        .map_err(|rule| FreezeError::InvalidPath { path: entry_path.into(), rule })?;
    if !recorder.keep_root(entry_path)? {
        return Ok(None);
    }
    let compilation = compile(recorder, entry_path);
    recorder.failure.take().map_or(Ok(Some(compilation)), Err)
}

/// `None` if the entry is not there.
fn freeze(mut recorder: Recorder, entry: &str) -> Result<Option<Frozen>, FreezeError> {
    let entry_path = format!("{}/{entry}", recorder.root);
    let Some(compilation) = record(&mut recorder, &entry_path)? else { return Ok(None) };
    let Recorder { root, kind, files, excluded, witness, .. } = recorder;
    let names: BTreeSet<_> = files.iter().map(|(path, _)| split_top(path).0).collect();
    let layer = |name: &str| {
        let members = files.below(name).map(|(path, content)| (split_top(path).1, content));
        let members: Vec<_> = members.collect();
        let layer = Layer::of(&members);
        let bytes = layer.tar.len() as u64;
        (LayerRef { name: name.into(), digest: layer.digest, bytes, files: members.len() }, layer)
    };
    let (refs, layers) = names.into_iter().map(layer).unzip();
    let snapshot =
        Snapshot { format: SNAPSHOT_FORMAT, root, entry: entry.into(), kind, layers: refs };
    Ok(Some(Frozen {
        bot: snapshot.bot(),
        snapshot,
        layers,
        files: files.infos(),
        excluded: excluded.into_iter().collect(),
        compilation,
        witness,
    }))
}

/// A path that the user gave, with its links followed.
pub(crate) fn resolve(path: &Path) -> Result<PathBuf, FreezeError> {
    let given = &path.to_string_lossy();
    path.canonicalize().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => FreezeError::PathNotFound { path: shown(given) },
        _ => FreezeError::unreadable(given, error),
    })
}

/// The name that a directory has in its collection.
pub(crate) fn root_name(directory: &Path) -> Result<String, FreezeError> {
    let path = directory.file_name().map_or(UNNAMED_ROOT.into(), |name| name.to_string_lossy());
    let path = composed(&path);
    match check_path(&path) {
        Ok(()) => Ok(path.into()),
        Err(rule) => Err(FreezeError::InvalidPath { path: path.into(), rule }),
    }
}
