//! A direct command does what bash would have done.

use botferry_shell::{DIRECT_BYTES_MAX, Rendered, Site, render};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{execute, hostile, pieces, seeded, stdout};

fn is_direct(site: Site, template: &str, value: Value) -> bool {
    matches!(render(site, &pieces(template, &[value])), Ok(Rendered::Direct(_)))
}

#[test]
fn plain_commands_are_direct() {
    let values = [json!("a b"), json!(["c", "d"])];
    let rendered = render(Site::Command, &pieces(" git -C § add -- §\n", &values));
    let argv = ["git", "-C", "a b", "add", "--", "c", "d"].map(String::from);
    assert_eq!(rendered, Ok(Rendered::Direct(argv.into())));
    assert!(is_direct(Site::Command, "/bin/true", json!(1)));
    assert!(!is_direct(Site::BashScript, "/bin/true", json!(1)));
}

#[test]
fn anything_that_bash_would_act_on_is_left_to_it() {
    for template in ["", "X=1 ls", "ls *", "ls ~", "ls $X", "ls >f", "ls\nls", "ls\n§", "%1", "§"]
    {
        assert!(!is_direct(Site::Command, template, json!("cd")), "{template}");
    }
    for word in stdout(Site::Command, "compgen -b -k", &[]).lines() {
        assert!(!is_direct(Site::Command, &format!("{word} a"), json!(1)), "{word}");
    }
}

#[test]
fn large_arguments_are_left_to_bash() {
    let fits = DIRECT_BYTES_MAX - "ls\0\0".len();
    assert!(is_direct(Site::Command, "ls §", json!("a".repeat(fits))));
    assert!(!is_direct(Site::Command, "ls §", json!("a".repeat(fits + 1))));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn direct_commands_match_bash(
        code in prop::collection::vec("( |\t|§| § |[a-c0-9_./:,@%+=-])", 0..10),
        values in prop::collection::vec(prop_oneof![
            hostile().prop_map(Value::from),
            prop::collection::vec(hostile(), 1..3).prop_map(Value::from),
            hostile().prop_map(|text| json!({"key": [text, 1]})),
        ], 1..4),
    ) {
        let template = format!("/usr/bin/printf %s:: {}", code.concat());
        let direct = render(Site::Command, &pieces(&template, &values)).unwrap();
        prop_assume!(matches!(direct, Rendered::Direct(_)));
        let by_bash = render(Site::Command, &pieces(&format!("{template};"), &values)).unwrap();
        prop_assert!(matches!(by_bash, Rendered::Shell(_)));
        prop_assert_eq!(execute(Site::Command, &direct, "C"), execute(Site::Command, &by_bash, "C"));
    }
}
