//! Large values, deep nesting and text that is not shell at all.

use botferry_shell::{NESTING_MAX, Piece, Rendered, Site, check, render};
use proptest::prelude::*;
use serde_json::json;

use crate::{SITES, pieces, seeded, stdout};

#[test]
fn a_value_of_several_mebibytes_arrives_whole() {
    let text = "a line with 'quotes', \"more\", $(touch canary), é and a \\\n".repeat(60_000);
    let values = [json!(text)];
    for site in SITES {
        let literal = if site == Site::Command { text.clone() } else { values[0].to_string() };
        let printed = stdout(site, "printf %s § | cat\ncat <<'EOF'\n§\nEOF\n", &values);
        assert!(printed == format!("{text}{literal}\n"), "{site:?}");
    }
}

#[test]
fn a_large_item_stays_one_word_of_its_list() {
    let large = "é'\u{1}\u{7f}\\%s".repeat(50_000);
    let printed = stdout(Site::Command, "printf '<%s>' §", &[json!(["a", large, ""])]);
    assert!(printed == format!("<a><{large}><>"));
}

#[test]
fn a_value_is_written_once_however_often_it_is_used() {
    let rendered = render(Site::Command, &pieces(": § '§' \"§\"", &[json!("unique")]));
    assert!(matches!(rendered, Ok(Rendered::Shell(text)) if text.matches("unique").count() == 1));
}

#[test]
fn nesting_is_refused_just_past_its_limit() {
    let nest = |depth| format!("echo {}§{}", "${x:-".repeat(depth), "}".repeat(depth));
    let values = [json!("a  b")];
    assert_eq!(stdout(Site::Command, &nest(NESTING_MAX), &values), "a  b\n");
    let found = check(Site::Command, &pieces(&nest(NESTING_MAX + 1), &values));
    assert!(found[0].reason.contains("too deeply"));
}

#[test]
fn backticks_nest_five_deep() {
    let nest = |depth| {
        (0..depth).fold("echo §".to_owned(), |code, _| {
            format!("echo `{}`", code.replace('\\', r"\\").replace('`', r"\`"))
        })
    };
    assert_eq!(stdout(Site::Command, &nest(5), &[json!("a")]), "a\n");
    assert_eq!(check(Site::Command, &pieces(&nest(6), &[json!("a")])).len(), 1);
}

#[test]
fn every_kind_of_nesting_is_bounded() {
    for opener in ["$(", "( ", "((", "$((", "\"${x:-", "${a[", "$[", "a=(", "<(", "<<E\n$("] {
        let template = opener.repeat(100_000) + "§";
        assert!(render(Site::Command, &pieces(&template, &[json!(1)])).is_err(), "{opener}");
    }
    // Each of these is read twice, first as arithmetic.
    let template = format!("{}§{}", "$((a ".repeat(30), ") )".repeat(30));
    assert!(render(Site::Command, &pieces(&template, &[json!(1)])).is_err());
}

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "§", "§", "§", "'", "\"", "`", "\\", "$", "$(", "$((", "${", "$'", "$[", "(", ")", "))", "{", "}",
    "[", "]", "[[ ", " ]]", " -eq ", " =~ ", "<<", "<<-", "<<'E'", "<<E", "\nE\n", "E", "\n", "\t",
    " ", "#", ";", ";;", "|", "&", "<", ">", ">&", "=", ":", "-", "!", "@", "a", "é", "case ", " in ",
    "esac", "for ", "let ", "declare -i ", "read ", "printf ", "[ ",
];

proptest! {
    #![proptest_config(seeded(10_000))]

    #[test]
    fn any_text_is_rendered_or_refused(
        tokens in prop::collection::vec(prop::sample::select(TOKENS), 0..30),
        site in prop::sample::select(&SITES[..]),
    ) {
        let (template, values) = (tokens.concat(), [json!("424242")]);
        let pieces = pieces(&template, &values);
        match render(site, &pieces) {
            Err(error) => prop_assert!(matches!(pieces[error.piece], Piece::Value { .. }), "{error}"),
            Ok(Rendered::Direct(_)) => {}
            Ok(Rendered::Shell(text)) => {
                prop_assert_eq!(check(site, &pieces), []);
                prop_assert_eq!(text.matches("{_botferry_").count(), template.matches('§').count());
                prop_assert_eq!(text.matches('\n').count(), template.matches('\n').count());
            }
        }
    }
}
