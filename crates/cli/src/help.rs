//! Help with examples, and what is said of a command line that does not parse.
//!
//! A line that parses pays for none of this.

use std::{env, iter};

use botferry_publisher::ApiError;
use clap::{
    Arg, Command, CommandFactory as _,
    builder::StyledStr,
    error::{ContextKind, ContextValue, ErrorKind},
};

use crate::{
    args::Cli,
    output::{Exit, Output},
};

/// Each line is shown with the command that it calls.
const EXAMPLES: &str = include_str!("examples.txt");
/// A group shows the first example of this many of its commands.
const GROUP_EXAMPLES_MAX: usize = 3;
/// The other shared settings matter only to an embedded runner.
const EVERYDAY: [&str; 4] = ["json", "url", "token", "tenant"];
const EXECUTING: [&str; 2] = ["run", "dev"];

/// The command line, as help shows it.
pub fn command() -> Command {
    let is_setting = |arg: &Arg| arg.is_global_set() && !EVERYDAY.contains(&arg.get_id().as_str());
    let root = Cli::command().mut_args(|arg| {
        let names_its_variable = arg.get_value_names().is_some_and(|names| {
            arg.get_env().is_some_and(|variable| variable == names[0].as_str())
        });
        let is_setting = is_setting(&arg);
        arg.hide_env(names_its_variable).hide_short_help(is_setting)
    });
    let settings = root.get_arguments().filter(|arg| is_setting(arg));
    let hidden: Vec<_> = settings.map(|arg| arg.clone().hide(true)).collect();
    let examples: Vec<_> =
        EXAMPLES.lines().map(|line| (path_in(&root, line.split(' ')), line)).collect();
    root.mut_subcommands(|command| {
        let executes = EXECUTING.contains(&command.get_name());
        with_examples(if executes { command } else { command.args(&hidden) }, &[], &examples)
    })
}

/// The subcommands that these words call, outermost first.
fn path_in<'a>(root: &Command, words: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut command = root;
    words
        .filter(|word| command.find_subcommand(word).inspect(|it| command = it).is_some())
        .collect()
}

fn with_examples(command: Command, above: &[&str], examples: &[(Vec<&str>, &str)]) -> Command {
    let name = command.get_name().to_owned();
    let path = [above, &[&name]].concat();
    let mut own: Vec<_> = examples.iter().filter(|(of, _)| of.starts_with(&path)).collect();
    if command.has_subcommands() {
        own.dedup_by_key(|(of, _)| of.clone());
        own.truncate(GROUP_EXAMPLES_MAX);
    }
    let lines = own.iter().flat_map(|(_, line)| ["\n  ", *line]);
    command
        .mut_args(|arg| match arg.get_id().as_str() {
            "run" if arg.get_help().is_none() => arg.help("The run's id, or the start of it"),
            _ => arg,
        })
        .after_help(iter::once("Examples:").chain(lines).collect::<String>())
        .mut_subcommands(|below| with_examples(below, &path, examples))
}

/// Answers this process's arguments, which ask for help or are wrong.
pub fn explain() -> Exit {
    let mut root = command();
    let mut error = root.try_get_matches_from_mut(env::args_os()).expect_err("it failed before");
    if !error.use_stderr() {
        error.exit();
    }
    let words: Vec<_> =
        env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()).collect();
    let path = path_in(&root, words.iter().map(String::as_str));
    if let (Some(ContextValue::String(word)), []) =
        (error.get(ContextKind::InvalidSubcommand), &path[..])
    {
        let groups = root.get_subcommands().filter(|group| group.find_subcommand(word).is_some());
        let meant: Vec<_> = groups.map(|group| format!("{} {word}", group.get_name())).collect();
        if !meant.is_empty() {
            error.insert(ContextKind::SuggestedSubcommand, ContextValue::Strings(meant));
        }
    }
    root.build();
    let called = path.iter().fold(&mut root, |command, name| {
        command.find_subcommand_mut(name).expect("the path was found in it")
    });
    let is_bare = matches!(
        error.kind(),
        ErrorKind::MissingSubcommand | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
    );
    // The usage of an error names the settings in the environment, as if they had been typed.
    let examples = called.get_after_help().filter(|_| !path.is_empty());
    let examples = examples.map(|text| format!("\n\n{text}")).unwrap_or_default();
    let usage = StyledStr::from(format!("{}{examples}", called.render_usage()));
    error.insert(ContextKind::Usage, ContextValue::StyledStr(usage));
    let output = Output::new(words.iter().any(|word| word == "--json"));
    output.result(&ApiError::new("invalid_usage", error.to_string()), String::new);
    let text = if is_bare { called.render_help() } else { error.render() };
    output.note(text.to_string().trim_end());
    Exit::Refused
}
