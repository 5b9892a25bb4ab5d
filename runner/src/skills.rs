//! Shows the snapshot's skills to tools and agents, in both layouts, and never lets them change.
//!
//! ```text
//! workspace/.claude/skills/NAME → current/NAME → a bundle's $BUNDLE_SKILLS_DIR/NAME
//! ```
//!
//! The workspace is written only before the first tool starts. When a bot with other skills takes
//! over, the links in `current` turn, which lie where no tool can write.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, ErrorKind},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use botferry_engine::graph::skills_dir;
use botferry_lang::{
    Plan,
    saved::{decode, with_lf},
};
use botferry_workspace::remove_tree;

use crate::{attempt::Abort, files::Files, scratch::Site};

const IN_WORKSPACE: &str = ".claude/skills";
const GIT_IGNORE: &str = ".gitignore";

#[derive(Default)]
pub struct Skills {
    current: PathBuf,
    /// What each `$BUNDLE_SKILLS_DIR` holds.
    bundles: BTreeMap<String, BTreeSet<String>>,
    /// The `$BUNDLE_SKILLS_DIR` to which each link in `current` leads.
    shown: BTreeMap<String, String>,
    /// The checkout had a link in the directory's place.
    hides_link: bool,
}

impl Skills {
    /// The site's collection and workspace are restored, and no tool has started. With
    /// `is_first`, the workspace holds nothing but the checkout.
    pub async fn lend(plan: &Plan, site: &Site, files: &Files, is_first: bool) -> io::Result<Self> {
        let with_skills = plan.workflows.iter().filter(|workflow| !workflow.skills.is_empty());
        let bundles: BTreeMap<_, _> = with_skills
            .map(|workflow| (workflow.bundle_dir.clone(), workflow.skills.clone()))
            .collect();
        if bundles.is_empty() {
            return Ok(Self::default());
        }
        let (collection, workspace) = (site.collection(), site.workspace());
        let current = Path::new(site.path()).join("current-skills");
        let lay_out = move || {
            fs::create_dir(&current)?;
            let mut skills = Self { current, ..Self::default() };
            for (bundle, paths) in bundles {
                let source = Path::new(&collection).join(&bundle).join("skills");
                let directory = skills_dir(&collection, &bundle);
                let names = copy_in_both_layouts(&source, directory.as_ref(), &paths)?;
                skills.bundles.insert(directory.clone(), names);
                skills.show(&directory)?;
            }
            skills.link_from(workspace.as_ref(), is_first).map(|()| skills)
        };
        let skills = site.lock.off_thread(lay_out).await?;
        files.leave_out(IN_WORKSPACE.as_ref(), skills.names_in_workspace());
        Ok(skills)
    }

    /// Of two skills with one name, the workspace now has that of the bot with this environment.
    pub fn show_to(&mut self, environment: &[(String, String)]) -> Result<(), Abort> {
        let own = environment.iter().find(|(name, _)| name == "BUNDLE_SKILLS_DIR");
        let shown = own.map_or(Ok(()), |(_, directory)| self.show(directory));
        shown.map_err(|error| Abort::not_materialized(&error))
    }

    fn show(&mut self, directory: &str) -> io::Result<()> {
        for name in self.bundles.get(directory).into_iter().flatten() {
            if self.shown.get(name).is_none_or(|shown| shown != directory) {
                // A rename leaves no moment at which a parallel branch would miss the skill.
                let next = self.current.join(".next");
                symlink(Path::new(directory).join(name), &next)?;
                fs::rename(next, self.current.join(name))?;
                self.shown.insert(name.clone(), directory.to_owned());
            }
        }
        Ok(())
    }

    /// What it has put where a checkout may have had files of its own.
    pub fn paths_over(&self, files: &Files) -> Vec<String> {
        if self.hides_link {
            return vec![IN_WORKSPACE.into()];
        }
        let paths = self.names_in_workspace().map(|name| format!("{IN_WORKSPACE}/{name}"));
        paths.filter(|path| !self.shown.is_empty() && files.is_baseline(path.as_ref())).collect()
    }

    fn names_in_workspace(&self) -> impl Iterator<Item = &str> {
        self.shown.keys().map(String::as_str).chain([GIT_IGNORE])
    }

    fn link_from(&mut self, workspace: &Path, is_first: bool) -> io::Result<()> {
        let mut directory = workspace.to_owned();
        for name in Path::new(IN_WORKSPACE) {
            directory.push(name);
            // Repositories often link it to the skills that they keep for several agents.
            if is_first && directory.ends_with(IN_WORKSPACE) && directory.is_symlink() {
                fs::remove_file(&directory)?;
                self.hides_link = true;
            }
            // A link that a tool left here could lead the runner anywhere.
            if fs::symlink_metadata(&directory).is_ok_and(|found| !found.is_dir()) {
                return Err(io::Error::other(format!(
                    "the bot's skills cannot go to `{IN_WORKSPACE}`: `{}` is a file or a link",
                    name.display()
                )));
            }
            fs::create_dir_all(&directory)?;
        }
        for name in self.names_in_workspace() {
            remove_tree(&directory.join(name))?;
        }
        for name in self.shown.keys() {
            symlink(self.current.join(name), directory.join(name))?;
        }
        let patterns: String = self.names_in_workspace().map(git_pattern).collect();
        fs::write(directory.join(GIT_IGNORE), patterns)
    }
}

/// The line of a `.gitignore` that matches exactly this entry.
fn git_pattern(name: &str) -> String {
    let escapes = |letter: char| "\\*?[ ".contains(letter).then_some('\\');
    let literal: String =
        name.chars().flat_map(|letter| escapes(letter).into_iter().chain([letter])).collect();
    format!("/{literal}\n")
}

/// `x/SKILL.md` for `x.md`, and the reverse.
fn in_other_layout(path: &str) -> Option<String> {
    match path.split_once('/') {
        _ if path.starts_with('.') => None,
        None => Some(format!("{}/SKILL.md", path.strip_suffix(".md")?)),
        Some((name, file)) => (file == "SKILL.md").then(|| format!("{name}.md")),
    }
}

/// Gives the names that `target` then holds, hidden ones apart.
fn copy_in_both_layouts(
    source: &Path,
    target: &Path,
    paths: &[String],
) -> io::Result<BTreeSet<String>> {
    let as_written = paths.iter().map(|path| (path, path.clone()));
    let others = paths.iter().filter_map(|path| Some((path, in_other_layout(path)?)));
    let mut names = BTreeSet::new();
    for (path, place) in as_written.chain(others) {
        let copy = target.join(&place);
        // What the author wrote wins over the other layout of something else.
        if fs::metadata(&copy).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            fs::create_dir_all(copy.parent().expect("it lies in `target`"))?;
            if in_other_layout(path).is_some() {
                copy_as_plain_text(&source.join(path), &copy)?;
            } else {
                fs::copy(source.join(path), copy)?;
            }
            names.extend(
                place.split('/').next().filter(|name| !name.starts_with('.')).map(String::from),
            );
        }
    }
    Ok(names)
}

/// So that an agent finds a skill's front matter however it was saved.
fn copy_as_plain_text(source: &Path, copy: &Path) -> io::Result<()> {
    let saved = fs::read(source)?;
    match decode(&saved) {
        Ok(text) => fs::write(copy, with_lf(&text).as_bytes())?,
        Err(_) => fs::write(copy, &saved)?,
    }
    fs::set_permissions(copy, fs::metadata(source)?.permissions())
}
