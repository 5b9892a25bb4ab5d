//! The form in which lists, objects and numbers arrive, and what stays as the author wrote it.

use botferry_shell::{Piece, Site, render};
use serde_json::json;

use crate::{SITES, execute, run, stdout};

#[test]
fn a_command_gets_words_or_json() {
    let values = [
        json!(["a b", "*", 1, true]),
        json!([]),
        json!(""),
        json!([{"k": 1.0}, 2]),
        json!({"z": 1, "a": {"y": null, "b": "<é>"}}),
        json!(u64::MAX),
        json!(2_500_000.0),
        json!(-0.5),
    ];
    assert_eq!(
        stdout(Site::Command, "set -u; printf '<%s>' § § § § § § § §", &values),
        r#"<a b><*><1><true><><[{"k":1},2]><{"a":{"b":"<é>","y":null},"z":1}>"#.to_owned()
            + "<18446744073709551615><2500000><-0.5>"
    );
}

#[test]
fn a_list_is_joined_where_only_one_word_fits() {
    for template in [
        "X=§ printenv X",
        "env X=§ printenv X",
        "IFS=,; x=§; echo \"$x\"",
        "echo \"§\"",
        "echo '§'",
        "cat <<<§",
        "cat <<EOF\n§\nEOF",
        "case § in 'a touch canary') echo a touch canary;; esac",
    ] {
        let printed = stdout(Site::Command, template, &[json!(["a", "touch", "canary"])]);
        assert_eq!(printed, "a touch canary\n", "{template}");
    }
}

#[test]
fn a_list_declared_json_is_one_word() {
    let value = &json!(["a", "b"]);
    let reference = |whole| Piece::Value { name: "input.x", value, whole };
    let code = |text: &'static str| Piece::Code(text.into());
    let pieces = [code("printf '<%s>' "), reference(true), code(" "), reference(false)];
    let output = execute(Site::Command, &render(Site::Command, &pieces).unwrap(), "C");
    assert_eq!(output.stdout, br#"<["a","b"]><a><b>"#);
}

#[test]
fn a_script_gets_json_for_everything_but_a_string() {
    let values = [json!(["x", "y"]), json!(null), json!(7)];
    for site in [Site::ShScript, Site::BashScript] {
        let printed = stdout(site, "printf '<%s>' § § §\ncat <<'END'\n[§, §, §]\nEND\n", &values);
        assert_eq!(printed, "<[\"x\",\"y\"]><null><7>[[\"x\",\"y\"], null, 7]\n");
    }
}

#[test]
fn a_value_is_one_word_in_backticks_in_arithmetic() {
    for site in SITES {
        let template = "echo $((`printf %s § | wc -c`)) \"$((`printf %s § | wc -c`))\"";
        assert_eq!(stdout(site, template, &[json!("a  *")]), "4 4\n");
    }
}

#[test]
fn lines_keep_their_numbers() {
    let template = ": §\ncat >/dev/null <<'EOF'\n§\nEOF\n: `: \\\n§`\nno_such_program\n";
    for site in SITES {
        let stderr = String::from_utf8(run(site, template, &[json!("a\nb\nc")]).stderr).unwrap();
        assert!(stderr.contains(" 7: no_such_program"), "{stderr}");
    }
}

#[test]
fn bash_may_end_a_here_document_and_a_substitution_on_one_line() {
    let template = "x=$(cat <<'EOF'\n$a §\nEOF)\nprintf '<%s>' \"$x\" §";
    assert_eq!(stdout(Site::Command, template, &[json!("b  c")]), "<$a b  c><b  c>");
}

#[test]
fn values_stay_out_of_the_environment_and_the_arguments() {
    for site in SITES {
        assert_eq!(
            stdout(site, ": §; env | grep -c s3cret; echo $#", &[json!("s3cret")]),
            "0\n0\n"
        );
    }
}

#[test]
fn a_function_exported_to_another_shell_fails_for_want_of_its_value() {
    let output = run(Site::Command, "f() { echo §/x; }; export -f f; bash -c f", &[json!("a")]);
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
}
