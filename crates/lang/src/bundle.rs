//! What a bundle's directory adds to its workflows: the manifest, prompts, presets and skills.

use std::collections::BTreeMap;

use botferry_types::Digest;
use serde::{Deserialize, de::DeserializeOwned, de::IgnoredAny};
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::{
    Source,
    code::Code,
    files::{LoadError, is_below, resolve},
    plan::AttachedFile,
    report::Report,
    scripts,
    text::{FileId, Span, Text},
};

/// The major version of the language that `requires` is checked against.
const LANGUAGE_LEVEL: u64 = 3;

/// What aliases may add to one YAML text. Without them, a byte makes at most two parser events.
const ALIASED_EVENTS_MAX: usize = 2_000;

/// Manifest keys that describe a bot, and ask for nothing.
const DESCRIPTIVE_KEYS: &str = "name display_name version description author schema_version \
    attachments requires compat enabled when_to_use triggers capabilities icon category tags \
    exports dependencies produces consumes launch authoring rebuildable";

/// Manifest keys that ask a host to launch, or to equip, the bot by itself.
const HOST_KEYS: &str = "dispatch_vars forge invocations retry repo chat config_share";

#[derive(Default)]
pub struct Bundle {
    /// `prompts/NAME.md` by name.
    pub prompts: BTreeMap<String, FileId>,
    /// `presets/*.md` in the order of their file names.
    pub presets: Vec<PresetFile>,
    pub skills: Vec<String>,
    pub rebuildable: Vec<String>,
    pub attachments: BTreeMap<String, AttachedFile>,
    /// The length of all its paths, which each of its workflows goes through.
    pub listing_bytes: usize,
    pub devbox: Option<Span>,
    /// The first manifest key that asks something of a host.
    pub host_key: Option<Text>,
}

pub struct PresetFile {
    pub file: FileId,
    pub name: String,
    pub vars: Vec<(String, Value, Span)>,
    pub skills: Vec<String>,
    pub body: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    schema_version: Option<Spanned<u32>>,
    requires: Option<Requires>,
    rebuildable: Option<Vec<Spanned<String>>>,
    attachments: Option<BTreeMap<String, Spanned<String>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Requires {
    iterion: Option<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct FrontMatter {
    name: Option<String>,
    #[serde(rename = "display_name")]
    _display_name: IgnoredAny,
    #[serde(rename = "description")]
    _description: IgnoredAny,
    vars: Option<BTreeMap<String, Spanned<Value>>>,
    skills: Option<Vec<String>>,
}

pub fn load(directory: &str, source: &mut dyn Source, report: &mut Report) -> Bundle {
    let paths = source.list(directory);
    let mut loader = Loader { directory, source, report, bundle: Bundle::default() };
    for path in &paths {
        loader.member(path);
        loader.bundle.listing_bytes += path.len();
    }
    loader.bundle
}

struct Loader<'a> {
    directory: &'a str,
    source: &'a mut dyn Source,
    report: &'a mut Report,
    bundle: Bundle,
}

impl Loader<'_> {
    fn member(&mut self, path: &str) -> Option<()> {
        let relative = path.strip_prefix(self.directory)?.strip_prefix('/')?;
        let stem = |name: &str| Some(name.strip_suffix(".md")?.to_owned());
        // What macOS leaves beside each file on a foreign disk, or in an archive.
        if relative.rsplit('/').next()?.starts_with("._") {
            return None;
        }
        self.check_script(path);
        match relative.split_once('/').unwrap_or(("", relative)) {
            ("", "manifest.yml") => {
                let (span, message) = (self.report.files.mention(path), "the file is not read");
                self.report.add_hinted(Code::NoEffect, span, message, "name it `manifest.yaml`");
            }
            ("", "manifest.yaml") => self.read(path).and_then(|file| self.manifest(file))?,
            ("", "devbox.json") => self.bundle.devbox = Some(self.report.files.mention(path)),
            ("skills", name) => self.bundle.skills.push(name.into()),
            ("prompts", name) if !name.contains('/') => {
                let (name, file) = (stem(name)?, self.read(path)?);
                self.bundle.prompts.insert(name, file);
            }
            ("presets", name) if !name.contains('/') => {
                let (name, file) = (stem(name)?, self.read(path)?);
                self.preset(name, file)?;
            }
            _ => {}
        }
        Some(())
    }

    fn check_script(&mut self, path: &str) {
        let content = self.source.read(path).unwrap_or_default();
        if let Some((code, message)) = scripts::flaw(path, &content) {
            let span = self.report.files.mention(path);
            self.report.add(code, span, message);
        }
    }

    fn read(&mut self, path: &str) -> Option<FileId> {
        let span = self.report.files.mention(path);
        self.report.load(self.source, path, "the bundle's file", span)
    }

    /// `yaml` is the start of the file, so that lines agree.
    fn yaml<T: DeserializeOwned + Default>(&mut self, file: FileId, yaml: &str) -> Option<T> {
        let mut budget = serde_saphyr::Budget::default();
        budget.max_events = budget.max_events.min(2 * yaml.len() + ALIASED_EVENTS_MAX);
        // So that `no` and `on` stay text.
        let options = serde_saphyr::options! { strict_booleans: true, budget: Some(budget) };
        let parsed = serde_saphyr::from_str_with_options::<Option<T>>(yaml, options);
        if let Err(error) = &parsed {
            let span = error.location().map_or(file.at(0), |at| position(file, at));
            self.report.add(Code::BadManifest, span, error.without_snippet());
        }
        parsed.ok().map(Option::unwrap_or_default)
    }

    fn manifest(&mut self, file: FileId) -> Option<()> {
        let text = self.report.files.text(file);
        let keys: BTreeMap<String, Spanned<IgnoredAny>> = self.yaml(file, &text)?;
        for (key, value) in &keys {
            // The parser locates values only; a key is the last text before its value.
            let before =
                &text[..text.floor_char_boundary(position(file, value.referenced).offset as usize)];
            let colon =
                before.trim_end().strip_suffix(':').and_then(|it| it.strip_suffix(key.as_str()));
            let span = file.at(colon.unwrap_or(before).len());
            let known = DESCRIPTIVE_KEYS.split(' ').chain(HOST_KEYS.split(' '));
            if HOST_KEYS.split(' ').any(|known| known == key) {
                self.bundle.host_key.get_or_insert(Text::new(key, span));
            } else if !known.clone().any(|known| known == key) {
                let message = format_args!("a manifest has no key `{key}`");
                self.report.add_unknown(Code::BadManifest, span, message, key, known);
            }
        }
        let manifest: Manifest = self.yaml(file, &text)?;
        if let Some(version) = manifest.schema_version.filter(|version| version.value > 1) {
            let span = position(file, version.referenced);
            self.report.add(Code::BadManifest, span, "the only `schema_version` is 1");
        }
        if let Some(floor) = manifest.requires.and_then(|requires| requires.iterion) {
            self.requires(&floor.value, position(file, floor.referenced));
        }
        for directory in manifest.rebuildable.unwrap_or_default() {
            self.rebuildable(directory.value, position(file, directory.referenced));
        }
        for (name, written) in manifest.attachments.unwrap_or_default() {
            let span = position(file, written.referenced);
            let attached = self.attachment(&written.value, span);
            self.bundle.attachments.extend(attached.map(|attached| (name, attached)));
        }
        Some(())
    }

    fn rebuildable(&mut self, directory: String, span: Span) {
        let is_plain =
            !directory.contains(['*', '?']) && directory.split('/').all(|name| name != "..");
        if is_plain && resolve("", directory.trim_end_matches('/')).is_ok() {
            self.bundle.rebuildable.push(directory);
        } else {
            let message = format_args!(
                "`{directory}` is neither a directory's name nor a path in the workspace"
            );
            self.report.add(Code::BadManifest, span, message);
        }
    }

    fn requires(&mut self, floor: &str, span: Span) {
        let version = floor.trim().strip_prefix(">=").unwrap_or(floor).trim();
        let numbers = version.trim_start_matches('v').split('.').map(str::parse::<u64>);
        match numbers.collect::<Result<Vec<_>, _>>().as_deref() {
            Ok([..=LANGUAGE_LEVEL, ..]) => {}
            Ok(_) => {
                let message = format_args!(
                    "the bot requires language level {version}, and this is {LANGUAGE_LEVEL}.x"
                );
                self.report.add(Code::NewerLanguage, span, message);
            }
            Err(_) => {
                let message = format_args!("`{floor}` is not a version such as `>= 3.145.0`");
                self.report.add(Code::BadManifest, span, message);
            }
        }
    }

    fn attachment(&mut self, written: &str, span: Span) -> Option<AttachedFile> {
        let directory = format!("{}/attachments", self.directory);
        let read = match resolve(&directory, written) {
            Ok(path) if is_below(&path, &directory) => match self.source.read(&path) {
                Ok(bytes) => Ok((path, bytes)),
                Err(error) => Err((error.to_string(), LoadError::from(error).code())),
            },
            Ok(_) => Err((format!("it is not below `{directory}/`"), Code::BadPath)),
            Err(rule) => Err((rule.into(), Code::BadPath)),
        };
        if let Err((why, code)) = &read {
            self.report.add(*code, span, format_args!("cannot attach `{written}`: {why}"));
        }
        let (path, bytes) = read.ok()?;
        self.report.spend(bytes.len(), span).then_some(())?;
        Some(AttachedFile {
            mime: mime_guess::from_path(&path).first_or_octet_stream().to_string(),
            path: path[self.directory.len() + 1..].into(),
            size: bytes.len() as u64,
            digest: Digest::of(&bytes),
        })
    }

    fn preset(&mut self, stem: String, file: FileId) -> Option<()> {
        let text = self.report.files.text(file);
        let mut lines = text.split_inclusive('\n');
        let is_fence = |line: &str| line.trim_end() == "---";
        let (mut front, mut body) = (FrontMatter::default(), &*text);
        if let Some(opening) = lines.next().filter(|line| is_fence(line)) {
            let length = lines.take_while(|line| !is_fence(line)).map(str::len).sum::<usize>();
            let (yaml, rest) = text.split_at(opening.len() + length);
            if rest.is_empty() {
                self.report.add(Code::BadManifest, file.at(0), "no `---` closes the front matter");
            }
            (front, body) = (self.yaml(file, yaml)?, rest.strip_prefix("---")?);
        }
        let vars = front.vars.unwrap_or_default().into_iter();
        self.bundle.presets.push(PresetFile {
            file,
            name: front.name.unwrap_or(stem),
            vars: vars.map(|(name, it)| (name, it.value, position(file, it.referenced))).collect(),
            skills: front.skills.unwrap_or_default(),
            body: Text::new(body.trim(), file.at(text.len() - body.trim_start().len())),
        });
        Some(())
    }
}

fn position(file: FileId, location: serde_saphyr::Location) -> Span {
    file.at(location.span().byte_offset().unwrap_or(0) as usize)
}
