//! Decides what each change of a scan was, and whether its origin is known.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
};

use botferry_types::{Change, Held};

use super::{
    Authorship, Baseline, Blobs, Claims, FileOperation, Gap, GapCode, GapReason, Link, Mask,
    Origin, Record, Root, Sha256, Source,
    claims::Claim,
    index::{OpenIndex, State},
    names::{folded, is_recorded, shown},
};

pub struct Scan<'a> {
    pub changes: &'a [Change],
    /// Every file and symlink of the workspace.
    pub paths: &'a mut dyn Iterator<Item = PathBuf>,
    pub authorship: &'a Authorship,
    /// `None` if the report cannot be read.
    pub claims: Option<Claims>,
    pub attachments: &'a BTreeMap<String, Baseline>,
    pub mask: Mask<'a>,
}

pub(super) struct Draft {
    pub record: Record,
    /// Its predecessor is the record that this same scan makes of its source.
    pub follows_this_scan: bool,
}

/// What is known of a path: its newest record, or else its baseline, which has no link.
type Known = (Option<Link>, State);

const COLLISION: Gap = Gap { code: GapCode::PathCollision, reason: GapReason::SameFoldedName };

impl Record {
    pub(super) fn of(root: Root, path: String, operation: FileOperation, source: Source) -> Self {
        let (sha256, bytes, media_type, from, gap, predecessor) = Default::default();
        Self { root, path, operation, source, sha256, bytes, media_type, from, gap, predecessor }
    }
}

/// Gaps come first, and any other draft after the one that it follows.
pub(super) fn judge<B: Blobs>(
    scan: Scan,
    index: &mut OpenIndex<B>,
) -> Result<Vec<Draft>, B::Error> {
    let Scan { changes, paths, authorship, claims, attachments, mask } = scan;
    let changes = changes.iter().filter(|change| is_recorded(&change.path));
    let changes: Vec<_> = changes.map(|change| (shown(&change.path, mask), change)).collect();
    let namesakes = namesakes(&changes, paths, mask);
    let claim_on = |path: &str| claims.as_ref().and_then(|claims| claims.on(path));
    let mut changes: Vec<_> = changes.into_iter().map(|it| (claim_on(&it.0), it)).collect();
    changes.sort_by_key(|(claim, _)| claim.as_ref().map(|claim| claim.line));

    let is_report_readable = claims.is_some();
    let made = HashMap::new();
    let mut judge = Judge { index, authorship, attachments, mask, is_report_readable, made };
    let mut drafts = Vec::new();
    for (claim, (path, change)) in changes {
        let namesakes = &namesakes[&folded(&path)];
        let is_gone = matches!(change.held, Held::Nothing);
        // Two names can share one spelling in the records, and then the other is still there.
        let collides = if is_gone { namesakes.contains(&path) } else { namesakes.len() > 1 };
        if !judge.made.contains_key(&path) {
            drafts.extend(judge.draft(path, change, claim, collides)?);
        }
    }
    for path in namesakes.into_values().filter(|paths| paths.len() > 1).flatten() {
        if !judge.made.contains_key(&path) {
            drafts.push(judge.unchanged_namesake(path)?);
        }
    }
    drafts.sort_by_key(|draft| draft.record.gap.is_none());
    Ok(drafts)
}

/// For the folded name of each change, the paths of the workspace that have it.
fn namesakes(
    changes: &[(String, &Change)],
    paths: &mut dyn Iterator<Item = PathBuf>,
    mask: Mask,
) -> BTreeMap<String, Vec<String>> {
    let mut namesakes: BTreeMap<_, _> =
        changes.iter().map(|(path, _)| (folded(path), Vec::new())).collect();
    if !changes.is_empty() {
        for path in paths.map(|path| shown(&path, mask)) {
            if let Some(found) = namesakes.get_mut(&folded(&path)) {
                found.push(path);
            }
        }
    }
    namesakes
}

struct Judge<'a, 'b, B> {
    index: &'a mut OpenIndex<'b, B>,
    authorship: &'a Authorship,
    attachments: &'a BTreeMap<String, Baseline>,
    mask: Mask<'a>,
    is_report_readable: bool,
    /// The drafts so far.
    made: HashMap<String, State>,
}

impl<B: Blobs> Judge<'_, '_, B> {
    /// What the path held before this scan.
    fn known(&mut self, path: &str) -> Result<Option<Known>, B::Error> {
        Ok(match self.index.get(Root::Worktree, path)? {
            Some((_, State::Deleted)) => None,
            Some((link, state)) => Some((Some(link), state)),
            None => self.index.baseline(path)?.map(|it| (None, State::File(it.sha256, it.source))),
        })
    }

    fn draft(
        &mut self,
        path: String,
        change: &Change,
        claim: Option<Claim>,
        collides: bool,
    ) -> Result<Option<Draft>, B::Error> {
        let known = self.known(&path)?;
        let operation = match (&change.held, &known) {
            (Held::Nothing, _) => FileOperation::Delete,
            (_, None) => FileOperation::Create,
            (Held::File { is_replacement: false, .. }, _) => FileOperation::Modify,
            _ => FileOperation::Replace,
        };
        let source = self.authorship.source.unwrap_or(Source::Unknown);
        let mut record = Record::of(Root::Worktree, path, operation, source);
        record.gap = self.doubt(change, collides);
        record.predecessor = known.as_ref().and_then(|(link, _)| link.clone());
        let mut draft = Draft { record, follows_this_scan: false };
        if let Held::File { sha256, bytes, moved_from, .. } = &change.held {
            let record = &mut draft.record;
            // Only a repository's file gets here with the bytes that it had: it was touched.
            let is_same = matches!(known, Some((_, State::File(was, _))) if was.0 == *sha256);
            if is_same && moved_from.is_none() && !collides {
                return Ok(None);
            }
            (record.sha256, record.bytes) = (Some(Sha256(*sha256)), Some(*bytes));
            let media_type = mime_guess::from_path(&record.path).first_or_octet_stream();
            record.media_type = Some(media_type.to_string());
            if record.gap.is_none() {
                let moved_from = moved_from.as_ref().filter(|from| is_recorded(from));
                let moved_from = moved_from.map(|from| shown(from, self.mask));
                draft.record.gap = self.trace(&mut draft, moved_from, claim)?.err();
            }
        }
        Ok(Some(self.keep(draft)))
    }

    fn doubt(&self, change: &Change, collides: bool) -> Option<Gap> {
        let link = |reason| Some(GapCode::LinkIdentityUncertified.because(reason));
        match change.held {
            _ if change.path.to_str().is_none() => {
                Some(GapCode::RecordInvalid.because(GapReason::NameNotUtf8))
            }
            _ if collides => Some(COLLISION),
            Held::Symlink => link(GapReason::Symlink),
            Held::File { has_other_names: true, .. } => link(GapReason::HardLink),
            _ => self.authorship.source.err(),
        }
    }

    /// Says in the draft what the file was made from, if that is proven or reported.
    fn trace(
        &mut self,
        draft: &mut Draft,
        moved_from: Option<String>,
        claim: Option<Claim>,
    ) -> Result<Result<(), Gap>, B::Error> {
        let invalid = |reason| Ok(Err(GapCode::RecordInvalid.because(reason)));
        let (operation, from) = match (moved_from, claim) {
            (Some(from), _) => (FileOperation::Rename, Origin::Path(from)),
            _ if !self.is_report_readable => return invalid(GapReason::ReportUnreadable),
            (_, Some(Claim { operation, from: Some(from), .. })) => (operation, from),
            (_, Some(_)) => return invalid(GapReason::ReportedSourceUnknown),
            _ => return Ok(Ok(())),
        };
        let sha256 = draft.record.sha256;
        let (mut link, mut follows_this_scan) = (None, false);
        let state = match &from {
            Origin::Url(_) => sha256.map(|it| State::File(it, Source::DownloadedExternal)),
            Origin::Bundle(path) => match self.attachments.get(path) {
                Some(attachment) => Some(State::File(attachment.sha256, attachment.source)),
                None => sha256.map(|it| State::File(it, draft.record.source)),
            },
            Origin::Path(path) => {
                // A copy may have been made before its source changed, or after.
                let made = self.made.get(path).copied().filter(|made| match (operation, made) {
                    (FileOperation::Rename, _) | (_, State::Deleted) => false,
                    (FileOperation::Copy, State::File(now, _)) => Some(*now) == sha256,
                    _ => true,
                });
                let known = if made.is_some() { None } else { self.known(path)? };
                follows_this_scan = made.is_some();
                link = known.as_ref().and_then(|(link, _)| link.clone());
                made.or(known.map(|(_, state)| state))
            }
        };
        let record = &mut draft.record;
        match (state, operation) {
            (Some(State::Gap(code)), _) => return Ok(Err(code.because(GapReason::FromGap))),
            (Some(State::File(was, source)), _)
                if Some(was) == sha256 || operation == FileOperation::Extract =>
            {
                record.source = source;
            }
            // The operation that moved it changed it too.
            (Some(State::File(..)), FileOperation::Rename) => {}
            (Some(State::File(..)), _) => return invalid(GapReason::ReportedCopyDiffers),
            (_, FileOperation::Rename) => {
                return Ok(Err(GapCode::CausalEventMissing.because(GapReason::FromGap)));
            }
            _ => return invalid(GapReason::ReportedSourceUnknown),
        }
        (record.operation, record.from, record.predecessor) = (operation, Some(from), link);
        draft.follows_this_scan = follows_this_scan;
        Ok(Ok(()))
    }

    fn unchanged_namesake(&mut self, path: String) -> Result<Draft, B::Error> {
        let predecessor = self.known(&path)?.and_then(|(link, _)| link);
        let record = Record::of(Root::Worktree, path, FileOperation::Modify, Source::Unknown);
        let record = Record { gap: Some(COLLISION), predecessor, ..record };
        Ok(self.keep(Draft { record, follows_this_scan: false }))
    }

    fn keep(&mut self, mut draft: Draft) -> Draft {
        if draft.record.gap.is_some() {
            draft.record.source = Source::Unknown;
        }
        self.made.insert(draft.record.path.clone(), (&draft.record).into());
        draft
    }
}
