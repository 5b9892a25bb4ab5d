//! Finds the programs that a script starts whatever happens, and whose absence it does not expect.
//!
//! Anything in doubt is left out: a caller stops a run for a name that this gives.

use std::collections::BTreeSet;

use super::{Findings, Scan, Scanner, leading_name, words::Place};
use crate::{Site, direct::is_program};

/// After one of these, later commands may not run, or a name may mean something else.
const ENDS_CERTAINTY: &str = ". alias case coproc eval exec exit function return source trap";
/// What follows one of these after `&&` depends on the answer.
const QUESTIONS: &str = "[ [[ ! command hash test type which";

/// One list of commands that `&&`, `||` and `|` join.
#[derive(Default)]
struct List {
    programs: Vec<String>,
    has_and: bool,
    is_doubtful: bool,
}

/// Only names that the shell would look for on the `PATH`.
pub fn certain_programs(text: &str) -> BTreeSet<String> {
    // It finds programs in places of its own, or judges a failure for itself.
    if text.contains("$?") || text.match_indices("PATH").any(|(at, _)| sets_path(text, at)) {
        return BTreeSet::new();
    }
    let mut findings = Findings::new(Site::Command, &[], text.len());
    let mut lists = vec![List::default()];
    let is_whole = Scanner::new(text.as_bytes(), &mut findings).lists(&mut lists).unwrap_or(false);
    // The last list gives the script's status, so all of its `&&` must succeed.
    let last = lists.pop().filter(|_| is_whole);
    let certain = lists.into_iter().filter(|list| !list.has_and).chain(last);
    certain.filter(|list| !list.is_doubtful).flat_map(|list| list.programs).collect()
}

fn sets_path(text: &str, at: usize) -> bool {
    let (before, after) = (&text[..at], &text[at + "PATH".len()..]);
    !before.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && after.starts_with(['=', '+'])
}

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

impl Scanner<'_, '_> {
    /// False if it stopped before the end, and then the last list is incomplete.
    fn lists(&mut self, lists: &mut Vec<List>) -> Scan<bool> {
        let (mut depth, mut is_first_word, mut has_ended, mut is_joined) =
            (0_usize, true, false, false);
        loop {
            self.blanks();
            let Some(byte) = self.peek() else { return Ok(true) };
            if byte == b'#' {
                self.comment();
                continue;
            }
            if byte == b'\n' || byte == b';' {
                if !self.eat(";") {
                    self.newline()?;
                }
                has_ended |= depth == 0 && !is_joined;
                is_first_word = true;
                continue;
            }
            if std::mem::take(&mut has_ended) {
                lists.push(List::default());
            }
            let list = lists.last_mut().expect("there is always one");
            is_joined = false;
            // Whoever hides complaints expects some.
            let is_hushed =
                [&b"2>/"[..], b"2> /", b"&>"].iter().any(|it| self.rest().starts_with(it));
            list.is_doubtful |= is_hushed && depth == 0;
            if self.redirection()? {
                continue;
            }
            if let Some(operator) = ["&&", "||", "|&", "|", "&"].into_iter().find(|it| self.eat(it))
            {
                list.has_and |= depth == 0 && operator == "&&";
                list.is_doubtful |= depth == 0 && matches!(operator, "||" | "&");
                (is_first_word, is_joined) = (true, true);
            } else if byte == b')' || (byte == b'(' && !is_first_word) {
                // A function may take the name of a program.
                return Ok(false);
            } else if self.eat("(") {
                self.nested(Self::commands)?;
                is_first_word = false;
            } else if !is_first_word {
                self.word(Place::Argument)?;
            } else {
                let word = self.word(Place::Command)?.text;
                let name = leading_name(word);
                let is_assignment = !name.is_empty() && word[name.len()..].starts_with(b"=");
                match &*String::from_utf8_lossy(word) {
                    _ if is_assignment => {}
                    word if is_among(ENDS_CERTAINTY, word) => return Ok(false),
                    "if" | "while" | "until" | "{" => depth += 1,
                    "for" | "select" => (depth, is_first_word) = (depth + 1, false),
                    "fi" | "done" | "}" => depth = depth.saturating_sub(1),
                    "then" | "else" | "elif" | "do" => {}
                    word => {
                        is_first_word = false;
                        list.is_doubtful |= depth == 0 && is_among(QUESTIONS, word);
                        if depth == 0 && is_program(word) && !word.contains('/') {
                            list.programs.push(word.into());
                        }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_surely_runs_and_is_not_probed_for_is_named() {
        for (script, expected) in [
            ("make test", "make"),
            ("A=\"x y\" B=$(probe) python3 -c \"\nimport os\nos.system('x')\n\"\n", "python3"),
            ("mkdir -p d &&\n  jq . <in 2>&1 | sort >out # yq\n", "jq mkdir sort"),
            ("git add -A && (git diff --quiet || commit)", "git"),
            ("git add -A && { reset || true; commit; }", "git"),
            ("cat <<EOF\nnot a program\nEOF\nlint; echo done", "cat lint"),
            ("if command -v a; then a; else b; fi; for x in y; do z; done\nlast", "last"),
            ("first\n[ -f x ] || exit 0\nsecond", "first"),
            ("first; helper() { x; }; helper", "first"),
            ("command -v trivy >/dev/null && trivy fs .", ""),
            ("mkdir d && scan || true", ""),
            ("scan --version && have=1; echo $have", ""),
            ("scan 2>/dev/null; ! other; echo ok", ""),
            ("scan; echo $?", ""),
            (". venv/bin/activate; pytest", ""),
            ("export PATH=$PWD/bin:$PATH; own", ""),
            ("FP_PATH=x PYTHONPATH=y python3", "python3"),
            ("./own; $TOOL x; cd d; \"quoted\"", ""),
            ("unclosed 'quote", "unclosed"),
        ] {
            assert_eq!(Vec::from_iter(certain_programs(script)).join(" "), expected, "{script}");
        }
        assert!(certain_programs(&"$(".repeat(10_000)).is_empty());
    }
}
