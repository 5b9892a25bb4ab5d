//! A hostile value comes back exactly, from every context and every nesting of contexts.

use botferry_shell::{Site, check, render};
use proptest::prelude::*;
use serde_json::json;

use crate::{SITES, execute, hostile, pieces, seeded};

/// Code, and what it prints. There, `①` is the value's text, and `②` is its text in a command but
/// its JSON literal in a script. No output ends with a newline, which a substitution would drop.
type Context = (&'static str, &'static str);

const PORTABLE: &[Context] = &[
    ("printf '<%s>' § a§b §§", "<①><a①b><①①>"),
    (r#"printf '<%s>' "§" "a §b" "it's §""#, "<①><a ①b><it's ①>"),
    (r#"printf '<%s>' '§' 'a "§" $b \'"#, r#"<②><a "②" $b \>"#),
    (r#"printf '<%s>' \§ "\§" '\§' \\§ "\\§" \"§\'"#, r#"<①><\①><\②><\①><\①><"①'>"#),
    (r#"printf '<%s>' $§ "$§" \$§ $\§ $unset§ "$unset§""#, "<$①><$①><$①><$①><①><①>"),
    ("printf '<%s>' a\\\n§ \\\n §", "<a①><①>"),
    (r#"printf '<%s>' ${unset:-a§} "${unset:-§}" "${unset-"§"}""#, "<a①><①><①>"),
    (r#"printf '<%s>' ${unset:-'a§'} "${unset:-'§'}" "${unset:-${unset:-§}}""#, "<a②><'①'><①>"),
    (r#"x=a§b; printf '<%s>' "${x#a§}" "${x%§b}" ${x##a§} "${x:+§}""#, "<b><a><b><①>"),
    (r#"x=§ y="§" z='§'; printf '<%s>' "$x" "$y" "$z""#, "<①><①><②>"),
    (r#"printf '<%s>' "${unset:-`printf %s. §`}" "${unset:-"`printf %s. §`"}""#, "<①.><①.>"),
    (r#"x=a§.b; printf '<%s>' "${x#"`printf %s a§.`"}" ${unset:-"`printf %s. §`"}"#, "<b><①.>"),
    ("cat <<EOF\n${unset:-`printf %s. §`} ${unset:-\"`printf %s. §`\"}\nEOF\nprintf .", "①. ①.\n."),
    ("X=§ printenv X; printf .", "①\n."),
    ("export X=§; printenv X; printf .", "①\n."),
    (r#"f() { local x="§"; printf '<%s>' "$x" "$1"; }; f §"#, "<①><①>"),
    (r#"for x in § "§"; do printf '<%s>' "$x"; done"#, "<①><①>"),
    ("case a§ in b|a§) printf same;; *) printf other;; esac", "same"),
    ("case zzz in (§) printf same;; z*) printf '<%s>' §;; esac", "<①>"),
    ("[ a§ = \"a§\" ] && test -n a§ && printf same", "same"),
    ("# it's § \"\nprintf '<%s>' a#§ # § `", "<a#①>"),
    ("printf ok >f§; printf '<%s>' §; cat <f§", "<①>ok"),
    ("cat <<EOF\n§\n'§' \"§\" \\§ $§ \\$x\nEOF\nprintf .", "②\n'②' \"②\" \\② $② $x\n."),
    ("cat <<'EOF'\n§\n$x `y` \\§ $§ \\\\ \\\nEOF\nprintf .", "②\n$x `y` \\② $② \\\\ \\\n."),
    ("cat <<\"E F\"\n$BOTFERRY_END\n§\nE F\nprintf '<%s>' §", "$BOTFERRY_END\n②\n<①>"),
    ("cat << \\EOF | cat\n$x§\nEOF \nEOF\nprintf .", "$x②\nEOF \n."),
    ("cat <<-EOF\n\t§\n\tEOF\ncat <<-'EOF'\n\t\t§$\n\tEOF\nprintf '<%s>' §", "②\n②$\n<①>"),
    ("cat <<A; cat <<'B'; cat <<C; printf '<%s>' §\n1§\nA\n$2§\nB\n'\nC\n:", "1②\n$2②\n'\n<①>"),
    ("cat <<EOF\n${unset:-§} $(printf '<%s>' §) `printf '<%s>' §`\nEOF\nprintf .", "② <①> <①>\n."),
    ("cat <<EOF\na\\\nEOF\n'§\nEOF\nprintf .", "aEOF\n'②\n."),
    ("cat <<'EOF'\nit's\nEOF\nprintf '<%s>' § $((1 << 2)) §", "it's\n<①><4><①>"),
];

const BASH_ONLY: &[Context] = &[
    (r#"printf '<%s>' $'§' $'\'\t§\t' $'\§' $"§" "$'§'""#, "<②><'\t②\t><\\②><①><$'①'>"),
    ("cat <<<§; cat <<< \"§\"; cat <<<'§'; printf .", "①\n①\n②\n."),
    ("[[ § == \"§\" && ( a§ != § ) && ! zzz == § ]] && printf same", "same"),
    ("[[ a§ =~ ^(b|a§)$ && ! zzz =~ ^§$ ]] && printf same", "same"),
    ("[[ a§ == @(b|a§) ]] && printf same", "same"),
    (r#"a=(§ "§" [5]=§); a+=(§); a[9]=§; printf '<%s>' "${a[@]}""#, "<①><①><①><①><①>"),
    (r#"w=abc; x=${w//b/§}; printf '<%s>' "${w/b/§}" "$x""#, "<a①c><a①c>"),
    ("cat <(printf '<%s>' §)", "<①>"),
    (r#"declare d=§; printf -v e %s §; printf '<%s>' "$d" "$e""#, "<①><①>"),
    ("((printf '<%s>' §) | cat); printf %s \"$((printf '<%s>' §) | cat)\"", "<①><①>"),
    ("printf '<%s>' a[§] {1,§}.", "<a[①]><1.><①.>"),
];

/// Surroundings for code that print what it prints. `¶` is the code, `‡` the code escaped for
/// backticks, and `№` a number that no other layer has.
const LAYERS: &[&str] = &[
    "printf %s \"$( ¶\n)\"",
    "out=$( ¶\n); printf %s \"$out\"",
    "out=`‡\n`; printf %s \"$out\"",
    "printf %s \"`‡\n`\"",
    "printf %s \"${unset:-$( ¶\n)}\"",
    "( ¶\n)",
    "g№() { ¶\n}; g№",
    "case a in a) ¶\n;; esac",
    "if true; then ¶\nfi",
    "out=$(cat <<E№\n$( ¶\n)\nE№\n); printf %s \"$out\"",
];

fn surround(code: &str, layers: &[&str]) -> String {
    layers.iter().enumerate().fold(code.to_owned(), |code, (number, layer)| {
        let escaped = code.replace('\\', r"\\").replace('`', r"\`");
        layer.replace('№', &number.to_string()).replace('¶', &code).replace('‡', &escaped)
    })
}

/// Runs all of a site's contexts in one shell.
fn assert_exact(site: Site, text: &str, layers: &[&str], locale: &str) {
    let mut contexts = PORTABLE.to_vec();
    if site != Site::ShScript {
        contexts.extend(BASH_ONLY);
    }
    let template: String = (contexts.iter())
        .map(|(code, _)| format!("{}\nprintf '\\0'\n", surround(code, layers)))
        .collect();
    let values = [json!(text)];
    let pieces = pieces(&template, &values);
    assert_eq!(check(site, &pieces), []);
    let output = execute(site, &render(site, &pieces).unwrap(), locale);

    let literal = if site == Site::Command { text.to_owned() } else { values[0].to_string() };
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), output.stderr.escape_ascii());
    let mut printed = stdout.split('\0');
    for (code, expected) in contexts {
        let expected = expected.replace('①', text).replace('②', &literal);
        assert_eq!(printed.next(), Some(&*expected), "{site:?}: {code} in {layers:?}\n{stderr}");
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn every_context(text in hostile(), locale in prop::sample::select(&["C", "C.UTF-8"][..])) {
        for site in SITES {
            assert_exact(site, &text, &[], locale);
        }
    }

    #[test]
    fn every_context_nested(
        text in hostile(),
        site in prop::sample::select(&SITES[..]),
        layers in prop::collection::vec(prop::sample::select(LAYERS), 2..4),
    ) {
        assert_exact(site, &text, &layers, "C.UTF-8");
    }
}

#[test]
fn every_context_in_each_layer() {
    // Here bash's search for brace expansions is easily misled.
    let substitution_in_backticks = [LAYERS[0], LAYERS[3]];
    for layers in LAYERS.chunks(1).chain([&substitution_in_backticks[..]]) {
        for site in SITES {
            assert_exact(site, "'\"\\ * $(touch canary)`touch canary`\nEOF\n\té\\", layers, "C");
        }
    }
}
