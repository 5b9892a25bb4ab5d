//! `botferry completions`: the script with which a shell completes commands and options.

use clap::CommandFactory as _;
use clap_complete::Shell;
use serde_json::json;

use crate::{
    args::Cli,
    output::{Exit, Output},
};

pub fn execute(output: &Output, shell: Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_BIN_NAME"), &mut script);
    let script = String::from_utf8(script).expect("it is made of the commands' own text");
    output.result(&json!({"script": script}), || script.clone());
    Exit::Done
}
