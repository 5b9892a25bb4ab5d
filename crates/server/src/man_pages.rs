//! Each program writes its own man pages for the release archive, since only it has its settings.

use std::{env, process};

const FLAG: &str = "--write-man-pages";

/// Ends the process if it was started as `PROGRAM --write-man-pages DIRECTORY`. Call it before the
/// arguments are parsed, which would demand a server's settings.
pub fn write_man_pages_if_asked(command: fn() -> clap::Command) {
    let mut arguments = env::args_os().skip(1);
    let (Some(_), Some(directory)) = (arguments.next().filter(|it| it == FLAG), arguments.next())
    else {
        return;
    };
    if let Err(error) = clap_mangen::generate_to(command(), &directory) {
        eprintln!("error: cannot write man pages in {}: {error}", directory.display());
        process::exit(2);
    }
    process::exit(0);
}
