//! Results go to standard output; logs and the progress bar share standard error.

use crate::base::text;
use crate::report::Table;
use console::Style;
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

/// Writes to standard output, ignoring errors such as a broken pipe.
pub fn write(text: &str) {
    let _ = io::stdout().write_all(text::printable(text).as_bytes());
}

pub fn print(text: &str) {
    write(&format!("{text}\n"));
}

/// Prints a line, with the style only if the terminal has colours enabled.
pub fn print_styled(text: &str, style: &Style) {
    let _ = writeln!(io::stdout(), "{}", style.apply_to(text::printable(text)));
}

/// Serializes to one line of JSON, and also escapes the control characters that JSON allows.
pub fn json(value: &impl serde::Serialize) -> String {
    let mut escaped = String::new();
    for character in serde_json::to_string(value).unwrap_or_default().chars() {
        if character.is_control() {
            escaped += &format!("\\u{:04x}", character as u32);
        } else {
            escaped.push(character);
        }
    }
    escaped
}

pub fn print_json(value: &impl serde::Serialize) {
    print(&json(value));
}

/// Formats rows as aligned columns.
pub fn table(rows: &[impl AsRef<[String]>]) -> String {
    let cells = |row: &[String]| row.iter().map(|cell| text::one_line(cell)).collect();
    let rows: Vec<Vec<_>> = rows.iter().map(|row| cells(row.as_ref())).collect();
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count().min(60)).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: String =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_string()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn print_facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) {
    let rows: Vec<_> = facts.into_iter().map(|(name, value)| [name.into(), value]).collect();
    print(&table(&rows));
}

/// Prints a blank line, the title and the table. Prints nothing if the table has no rows.
pub fn print_titled(titled: &Table) {
    if titled.has_rows() {
        print_styled(&format!("\n{}", text::one_line(&titled.title)), &Style::new().bold());
        print(&table(&titled.rows));
    }
}

pub fn start_logging(verbose: bool) {
    let level = if verbose { Level::DEBUG } else { Level::INFO };
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let _ = tracing_subscriber::registry().with(StderrLayer.with_filter(filter)).try_init();
}

/// Writes log lines to standard error, above the progress bar.
struct StderrLayer;

impl<S: Subscriber> Layer<S> for StderrLayer {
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
