//! W1 in bundles of seeded files: source-like text, with one file in ten incompressible.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use sha2::{Digest, Sha256};

use crate::bots::{self, Bot};

pub struct Size {
    pub name: &'static str,
    pub files: usize,
    bytes: usize,
}

pub const S_SMALL: Size = Size { name: "S-small", files: 30, bytes: 200 << 10 };
pub const S_MEDIUM: Size = Size { name: "S-medium", files: 500, bytes: 4 << 20 };
pub const S_MAX: Size = Size { name: "S-max", files: 4000, bytes: 30 << 20 };
pub const S_TENTH: Size =
    Size { name: "S-tenth", files: S_MAX.files / 10, bytes: S_MAX.bytes / 10 };

/// `main.bot`, the audit and the manifest.
const ROOT_FILES: usize = 3;
const FILES_PER_DIRECTORY: usize = 20;
const WORDS: usize = 400;

/// A publisher reads a file again if it changed just before a launch, which is not the usual case.
const AGE: Duration = Duration::from_millis(200);

const AUDIT: &str = "cat \"$BUNDLE_DIR\"/src/*/* | sha256sum | cut -c 1-64";

pub struct Bundle {
    pub directory: PathBuf,
    pub bot: Bot,
    /// Another entry of the bundle, which prints a digest of the files that its run was given.
    pub audit: Bot,
}

impl Bundle {
    /// Bundles of different seeds share no file but `main.bot`.
    pub async fn write(size: &Size, seed: usize, catalog: &Path) -> Result<Self> {
        let bot = bots::w1().named(&format!("{}-{seed}", size.name));
        let directory = bot.write(catalog)?;
        let mut rng = Rng::with_seed(seed as u64);
        let words: Vec<String> =
            (0..WORDS).map(|_| (0..rng.usize(2..10)).map(|_| rng.lowercase()).collect()).collect();
        let shares: Vec<usize> =
            (ROOT_FILES..size.files).map(|_| rng.usize(1..40).pow(2)).collect();
        let all_shares: usize = shares.iter().sum();

        let mut digest = Sha256::new();
        for (index, share) in shares.into_iter().enumerate() {
            let mut content = vec![0; size.bytes * share / all_shares];
            if index % 10 == 9 {
                rng.fill(&mut content);
            } else {
                fill_with_source(&mut content, &words, &mut rng);
            }
            digest.update(&content);
            let parent = directory.join(format!("src/{:03}", index / FILES_PER_DIRECTORY));
            fs::create_dir_all(&parent)?;
            fs::write(parent.join(format!("file{index:04}")), content)?;
        }
        let name = format!("{}/audit.bot", bot.name);
        let audit = Bot::commands(&name, &[(AUDIT, &hex::encode(digest.finalize()))]);
        fs::write(catalog.join(name), &audit.source)?;
        // Without one, an audit that is launched by its path would travel alone.
        fs::write(directory.join("manifest.yaml"), format!("name: {}\n", bot.name))?;

        // Otherwise the database's next journal write would wait for these files.
        rustix::fs::syncfs(File::open(&directory)?)?;
        tokio::time::sleep(AGE).await;
        Ok(Self { directory, bot, audit })
    }
}

fn fill_with_source(mut content: &mut [u8], words: &[String], rng: &mut Rng) {
    // As in real code, a file keeps to some of the words, and uses a few of those the most.
    let own: Vec<_> = (0..60).map(|_| &words[rng.usize(..words.len())]).collect();
    while !content.is_empty() {
        let [a, b, c, d] = [(); 4].map(|()| own[rng.usize(..own.len()).pow(2) / own.len()]);
        let line = match rng.u8(..6) {
            0 => format!("def {a}_{b}(self, {c}, {d}=None):\n"),
            1 => format!("    {a} = self.{b}({c}, {})\n", rng.u8(..)),
            2 => format!("    if {a}.{b} is not None and {c} in {d}:\n"),
            3 => format!("        return {a}[\"{b}\"]\n\n"),
            4 => format!("    # The {a} of each {b} is {c} with its {d}.\n"),
            _ => format!("    for {a} in {b}.{c}():\n"),
        };
        let (filled, rest) = content.split_at_mut(line.len().min(content.len()));
        filled.copy_from_slice(&line.as_bytes()[..filled.len()]);
        content = rest;
    }
}
