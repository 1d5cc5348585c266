//! Results go to standard output; logs and the progress bar share standard error.

use crate::base::text;
use indicatif::MultiProgress;
use std::fmt;
use std::io::{self, Write};
use std::sync::LazyLock;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Prints to standard output. A reader that has gone away is no error.
pub fn write(text: &str) {
    let _ = io::stdout().write_all(text::printable(text).as_bytes());
}

pub fn print(text: &str) {
    write(&format!("{text}\n"));
}

/// JSON on one line, with the control characters that JSON allows escaped as well.
pub fn json(value: &impl serde::Serialize) -> String {
    let escape = |c: char| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.into() };
    serde_json::to_string(value).unwrap_or_default().chars().map(escape).collect()
}

pub fn print_json(value: &impl serde::Serialize) {
    print(&json(value));
}

/// Rows in aligned columns.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let rows: Vec<_> =
        rows.iter().map(|row| row.each_ref().map(|cell| text::one_line(cell))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count().min(60)).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_string()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn start_logging(verbose: bool) {
    let level = if verbose { Level::DEBUG } else { Level::INFO };
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let _ = tracing_subscriber::registry().with(AboveTheBar.with_filter(ours)).try_init();
}

struct AboveTheBar;

impl<S: Subscriber> Layer<S> for AboveTheBar {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = Message(match *event.metadata().level() {
            Level::ERROR => "error: ".into(),
            Level::WARN => "warning: ".into(),
            _ => String::new(),
        });
        event.record(&mut line);
        let line = text::printable(&line.0) + "\n";
        let _ = BARS.suspend(|| io::stderr().write_all(line.as_bytes()));
    }
}

struct Message(String);

impl Visit for Message {
    fn record_debug(&mut self, _: &Field, value: &dyn fmt::Debug) {
        self.0 += &format!("{value:?}");
    }
}
