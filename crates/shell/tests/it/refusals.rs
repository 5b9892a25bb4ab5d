//! Places where bash evaluates text a second time, and places where no value can stand.

use botferry_shell::{Site, check, render};
use serde_json::json;

use crate::{SITES, pieces, stdout};

const SUBSCRIPT: &str = "a[$(touch canary)]";

#[track_caller]
fn assert_refused(template: &str, value: serde_json::Value, reason: &str) {
    let values = [value];
    let pieces = pieces(template, &values);
    assert_eq!(check(Site::Command, &pieces), [], "{template}");
    let error = render(Site::Command, &pieces).expect_err(template);
    assert!(error.reason.contains(reason), "{template}: {error}");
}

#[test]
fn arithmetic_takes_only_whole_numbers() {
    for template in [
        "echo $((§))",
        "echo \"$(( (§ + 1) * 1 - 1 ))\"",
        "echo $(( \"§\" ))",
        "echo $(( ${unset:-§} ))",
        "echo $[§]",
        "echo `echo $((§))`",
        "cat <<EOF\n$((§))\nEOF",
        "((n = §)); echo $n",
        "for ((n = 0; n < §; n++)); do :; done; echo $n",
        "let n=§; echo $n",
        "if builtin let 'n = §'; then echo $n; fi",
        "declare -i n=§; echo $n",
        "f() { local -ri n=§; echo $n; }; f",
        "s=0123; echo ${s:§:1}",
        "s=2222; echo \"${s:0:§-1}\"",
        "a=(0 1 2); echo ${a[§]}",
        "a[1 + § - 1]=x; echo ${!a[@]}",
        "a=([§]=x); echo ${!a[@]}",
        "declare a[§]=x; echo ${!a[@]}",
        "a=([2]=x [3]=y); unset \"a[§+1]\"; echo ${!a[@]}",
        "[[ § -eq 2 ]] && echo 2",
        "[[ a && (1 -lt \"§\") ]] && echo 2",
        "case a in a) [[ '§' -ge 2 ]] && echo 2;; esac",
    ] {
        for number in [json!(2), json!("2"), json!(2.0)] {
            assert_eq!(stdout(Site::Command, template, &[number]), "2\n", "{template}");
        }
        for other in [json!(SUBSCRIPT), json!("n"), json!(""), json!(0.5), json!("1+1")] {
            assert_refused(template, other, "whole number");
        }
    }
    for site in SITES {
        assert_eq!(stdout(site, "echo $((5 -§))", &[json!(-3)]), "8\n");
        assert!(render(site, &pieces("echo $((§))", &[json!("x=1")])).is_err());
    }
}

#[test]
fn a_variable_name_takes_only_a_name() {
    for template in [
        "read -r -p prompt § <<<ok; echo $n",
        "printf -v § ok; echo $n",
        "declare §=ok; echo $n",
        "n=ok; declare -n r=§; echo $r",
        "n=no; unset §; echo ${n-ok}",
        "n=; [[ -v § ]] && echo ok",
        "n=; [ -v § ] && echo ok",
    ] {
        assert_eq!(stdout(Site::Command, template, &[json!("n")]), "ok\n", "{template}");
        assert_refused(template, json!(SUBSCRIPT), "variable's name");
    }
}

#[test]
fn a_substitution_may_not_travel_to_where_it_would_run() {
    for template in [
        "n=§; echo $((n))",
        "f() { local n=\"§\"; [[ $n -eq 2 ]] && echo 2; }; f",
        "for n in §; do echo $(($n)); done",
        "declare -i n; n=§; echo $n",
        ": \"${n:=§}\"; echo $((n))",
        "n=§; unset \"x$n\"; echo $n",
        "OPTIND=§; echo $OPTIND",
        "n=§; set -- 1 2; echo ${!n}",
        "echo $(( $(echo §) ))",
        "declare -a n=§; echo $n",
        "n=(); declare n=§; echo $n",
    ] {
        assert_eq!(stdout(Site::Command, template, &[json!(2)]), "2\n", "{template}");
        assert_refused(template, json!(SUBSCRIPT), "substitution");
    }
    assert_refused("[ § ]", json!(["-v", SUBSCRIPT]), "substitution");
    assert_refused("[ § § ]", json!(SUBSCRIPT), "substitution");
    assert_refused("printf § x", json!(format!("-v{SUBSCRIPT}")), "printf");
}

#[test]
fn text_that_is_only_measured_or_compared_is_not_refused() {
    for (template, expected) in [
        ("x=§; echo $(( ${#x} + $(printf %s \"$x\" | wc -c) ))", "36\n"),
        ("n=$(printf %s § | wc -c); echo $((n))", "18\n"),
        ("[ § -eq 1 ] || echo no", "no\n"),
        ("read -r -p § x <<<§; echo ${#x}", "18\n"),
        ("echo let read -eq § | wc -w", "5\n"),
    ] {
        assert_eq!(stdout(Site::Command, template, &[json!(SUBSCRIPT)]), expected, "{template}");
    }
}

#[test]
fn a_descriptor_takes_only_a_number() {
    assert_eq!(stdout(Site::Command, "echo ok >&§", &[json!(1)]), "ok\n");
    assert_refused("echo ok >& §", json!("$(touch canary)"), "file descriptor");
}

#[test]
fn a_nul_byte_is_refused_unless_json_escapes_it() {
    assert_refused("cat §", json!("a\0b"), "NUL");
    assert_refused("cat §", json!(["a", "\0"]), "NUL");
    assert_eq!(stdout(Site::ShScript, "printf %s '§'", &[json!("a\0")]), r#""a\u0000""#);
}

#[test]
fn check_reports_every_place_that_no_value_fits() {
    let values = [json!(1)];
    let pieces = pieces("echo § ${§} \"${a§:-b}\" ${a@§}; cat <<§ <<'E§'\n1\nE1\n", &values);
    for site in SITES {
        let found = check(site, &pieces);
        assert_eq!(found.iter().map(|it| it.piece).collect::<Vec<_>>(), [3, 5, 7, 9, 11]);
        assert_eq!(render(site, &pieces).unwrap_err(), found[0]);
        assert_eq!(
            found[4].to_string(),
            "{{vars.x}} stands in a here-document's delimiter; \
             use a fixed word such as EOF: no value can end a here-document"
        );
    }
}
