//! What only a terminal gets: colour, and a line at the bottom that says what is going on.
//!
//! In a pipe, or with `TERM=dumb`, there is neither. `NO_COLOR` takes the colour away.

use std::{borrow::Cow, sync::Mutex, time::Duration};

use botferry_types::escape_controls;
use console::{Color, style};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::task::JoinHandle;

/// Work that ends sooner shows no line, so that quick commands do not flicker.
const DELAY: Duration = Duration::from_millis(300);
const FRAME_TIME: Duration = Duration::from_millis(100);

static LINE: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Bots and their tools write much of what is shown, so nothing in it may steer the terminal.
pub fn printable(text: &str) -> String {
    escape_controls(text, &['\n', '\t'])
}

/// Makes text printable, and colours the first word of each line that gives a verdict.
pub fn shown(text: &str, in_colour: bool) -> String {
    let text = printable(text);
    if in_colour { text.split_inclusive('\n').map(coloured).collect() } else { text }
}

fn coloured(line: &str) -> Cow<'_, str> {
    let (indent, rest) = line.split_at(line.len() - line.trim_start().len());
    let (word, rest) = rest.split_at(rest.find([' ', ':', '[', '\n']).unwrap_or(rest.len()));
    let colour = match word {
        "✓" | "completed" => Color::Green,
        "✗" | "error" | "failed" | "timed_out" => Color::Red,
        "warning" | "paused" | "cancelled" => Color::Yellow,
        "hint" | "note" | "tip" | "queued" => Color::Cyan,
        _ => return line.into(),
    };
    format!("{indent}{}{rest}", style(word).fg(colour).bold().force_styling(true)).into()
}

pub fn is_live() -> bool {
    !ProgressDrawTarget::stderr().is_hidden()
}

/// Writes to the terminal with the line out of the way.
pub fn above_line<T>(write: impl FnOnce() -> T) -> T {
    let line = LINE.lock().expect("nothing panics with it").clone();
    match line {
        Some(line) => line.suspend(write),
        None => write(),
    }
}

/// The line, for as long as this lives. There is one at a time.
pub struct Busy(Option<(ProgressBar, JoinHandle<()>)>);

impl Busy {
    pub fn with(activity: &str) -> Self {
        let busy = Self(is_live().then(|| {
            let look = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}");
            let line = ProgressBar::hidden().with_style(look.expect("a valid template"));
            *LINE.lock().expect("nothing panics with it") = Some(line.clone());
            (line.clone(), tokio::spawn(animate(line)))
        }));
        busy.say(activity);
        busy
    }

    pub fn say(&self, activity: &str) {
        if let Some((line, _)) = &self.0 {
            line.set_message(printable(activity).replace('\n', " "));
        }
    }
}

async fn animate(line: ProgressBar) {
    tokio::time::sleep(DELAY).await;
    line.set_draw_target(ProgressDrawTarget::stderr());
    loop {
        line.tick();
        tokio::time::sleep(FRAME_TIME).await;
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        if let Some((line, animation)) = &self.0 {
            animation.abort();
            line.finish_and_clear();
            LINE.lock().expect("nothing panics with it").take();
        }
    }
}
