//! Files as people save them, and files that never end.

use botferry_tests::{Site, assert_mentions, one_tool, result};

/// As `>` writes it in Windows PowerShell.
fn from_powershell(text: &str) -> Vec<u8> {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn what_powershell_and_macos_write_gives_the_clean_result() {
    let site = Site::embedded();
    let bot = "dsl: 2\nvars:\n  texté: string\n  mode: string [enum: \"é\"]\n  n: int\n\
        tool step:\n  command: `printf %s {{vars.texté}}{{vars.mode}}{{vars.n}}; cat .claude/skills/a.md`\n\
        workflow w:\n  entry: step\n  step -> done\n";
    for (path, text) in [
        ("main.bot", bot),
        ("presets/e\u{301}.md", "---\nvars:\n  n: 7\n---\n"),
        ("skills/a.md", "---\nname: a\n"),
    ] {
        site.write(&format!("bot/{path}"), from_powershell(text));
    }
    site.write_local("text", from_powershell("a\nb\n"));
    site.write_local("mode", from_powershell("e\u{301}\n"));
    let launch = "run bot --preset e\u{301} --var-file texte\u{301}=text --var-file mode=mode";
    assert_eq!(result(&site.json(0, launch).await, "step"), "a\nb\né7---\nname: a");

    site.write_local("batch", from_powershell("{\"launches\": [{\"bot\": \"bot\"}]}\n"));
    site.json(0, "batch batch").await;
    site.write_local("secret", from_powershell("password \n"));
    assert_mentions(site.text(0, "secrets set a --file secret").await.stderr, &["a space"]);
    site.write_local("latin", b"a\ncaf\xe9");
    let message = site.refused("local_failure", "run bot --var-file mode=latin").await;
    assert_mentions(message, &["latin", "line 2 is not UTF-8"]);
}

#[tokio::test]
async fn a_tool_may_print_a_json_file_that_has_a_bom() {
    let site = Site::embedded();
    site.write("bot/main.bot", one_tool(r#"cat "$BUNDLE_DIR/a.json""#));
    site.write("bot/a.json", "\u{feff}{\"a\": 1}\r\n");
    assert_eq!(site.json(0, "run bot").await["outputs"]["step"]["a"], 1);
}

#[tokio::test]
async fn an_endless_file_is_refused_at_its_limit() {
    let site = Site::embedded();
    site.write("bot/main.bot", one_tool("true"));
    for command in ["batch ", "run bot --var-file a=", "run bot --rehearse ", "launch bot --repos "]
    {
        let message = site.refused("request_too_large", &format!("{command}/dev/zero")).await;
        assert_mentions(message, &["/dev/zero", "16777216"]);
    }
}
