//! Renders a terminal's output, and finds what is new in it. Memory use is bounded.

use crate::guest::capture::Capture;
use std::num::NonZeroU16;
use std::panic::{AssertUnwindSafe, catch_unwind};
use vt100::capture::{BasicFormattedCaptureState, RowContents, basic_formatted_to_plain};

/// What the model is shown of the terminal.
#[derive(Debug, PartialEq)]
pub enum View {
    /// The lines since the last view, starting with that view's last line.
    NewOutput(String),
    /// The visible screen, because it does not continue the last view.
    Screen {
        text: String,
        /// The row and the column, from 1.
        cursor: (u16, u16),
    },
}

pub struct Screen {
    parser: vt100::Parser<Listener>,
    /// A longer view loses its middle.
    max_view_bytes: u64,
}

impl Screen {
    pub fn new(rows: NonZeroU16, columns: NonZeroU16, max_view_bytes: u64) -> Self {
        let parser = vt100::Parser::new_with_callbacks(rows, columns, 0, Listener::default());
        Self { parser, max_view_bytes }
    }

    /// Applies a program's output, and returns the answers to any queries in it.
    pub fn feed(&mut self, output: &[u8]) -> String {
        // The agent chooses these bytes, so a bug in the emulator must not end the episode.
        if catch_unwind(AssertUnwindSafe(|| self.parser.process(output))).is_err() {
            let (rows, columns) = self.parser.screen().size();
            *self = Self::new(rows, columns, self.max_view_bytes);
        }
        std::mem::take(&mut self.parser.callbacks_mut().answers)
    }

    pub fn uses_application_cursor_keys(&self) -> bool {
        self.parser.screen().application_cursor()
    }

    /// The visible rows, without trailing blanks.
    fn rows(&self) -> Vec<String> {
        let rows = self.parser.screen().rows(0, u16::MAX);
        let mut rows: Vec<String> = rows.map(|row| row.trim_end().into()).collect();
        while rows.last().is_some_and(String::is_empty) {
            rows.pop();
        }
        rows
    }

    pub fn text(&self) -> String {
        self.rows().join("\n")
    }

    pub fn take_view(&mut self) -> View {
        let rows = self.rows();
        let next = Continuation::of(rows.clone(), self.max_view_bytes);
        let last = std::mem::replace(&mut self.parser.callbacks_mut().continuation, next);
        if let Some(output) = last.and_then(|last| last.finish(&rows)) {
            return View::NewOutput(output);
        }
        let mut text = capture(self.max_view_bytes);
        text.push(rows.join("\n").as_bytes());
        let (row, column) = self.parser.screen().cursor_position();
        View::Screen { text: text.take().text(), cursor: (row + 1, column + 1) }
    }
}

fn capture(max_bytes: u64) -> Capture {
    let mut capture = Capture::default();
    capture.set_limit(max_bytes);
    capture
}

/// Compares the rows of the terminal, from the top of the last view, with that view, and keeps
/// those that follow it.
struct Continuation {
    /// The rows of the last view that are yet to be compared.
    expected: std::vec::IntoIter<String>,
    has_diverged: bool,
    output: Capture,
}

impl Continuation {
    fn of(view: Vec<String>, max_bytes: u64) -> Option<Self> {
        let output = capture(max_bytes);
        (!view.is_empty()).then(|| Self { expected: view.into_iter(), has_diverged: false, output })
    }

    fn push_row(&mut self, row: &str) {
        match self.expected.next() {
            Some(expected) if self.expected.len() > 0 => self.has_diverged |= row != expected,
            // The last row may have grown, as a prompt does when a command is typed.
            Some(expected) => {
                self.has_diverged |= !row.starts_with(&expected);
                self.output.push(row.as_bytes());
            }
            None => {
                self.output.push(b"\n");
                self.output.push(row.as_bytes());
            }
        }
    }

    fn finish(mut self, visible_rows: &[String]) -> Option<String> {
        for row in visible_rows {
            self.push_row(row);
        }
        (!self.has_diverged && self.expected.len() == 0).then(|| self.output.take().text())
    }
}

#[derive(Default)]
struct Listener {
    continuation: Option<Continuation>,
    answers: String,
}

impl vt100::Callbacks for Listener {
    fn on_scroll(&mut self, row: RowContents<'_>, is_alternate_screen: bool) {
        let Some(continuation) = &mut self.continuation else { return };
        if is_alternate_screen {
            continuation.has_diverged = true;
            return;
        }
        let mut formatted = String::new();
        let _ = row.write_formatted_basic(&mut formatted, &mut BasicFormattedCaptureState::new());
        continuation.push_row(basic_formatted_to_plain(&formatted).collect::<String>().trim_end());
    }

    /// Answers the queries that line editors wait for: the cursor's position, the terminal's status
    /// and its type.
    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        intermediate: Option<u8>,
        _: Option<u8>,
        parameters: &[&[u16]],
        command: char,
    ) {
        match (intermediate, parameters, command) {
            (None, [[6]], 'n') => {
                let (row, column) = screen.cursor_position();
                self.answers += &format!("\x1b[{};{}R", row + 1, column + 1);
            }
            (None, [[5]], 'n') => self.answers += "\x1b[0n",
            (None, [] | [[0]], 'c') => self.answers += "\x1b[?1;2c",
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    const MAX_BYTES: u64 = 1000;

    /// A screen of 4 by 20, whose first view has been taken.
    fn at_prompt() -> Screen {
        let size = |count| NonZeroU16::new(count).unwrap();
        let mut screen = Screen::new(size(4), size(20), MAX_BYTES);
        screen.feed(b"hello\r\n$ ");
        assert_eq!(screen.take_view(), View::Screen { text: "hello\n$".into(), cursor: (2, 3) });
        screen
    }

    fn view_after(output: &str) -> View {
        let mut screen = at_prompt();
        screen.feed(output.as_bytes());
        screen.take_view()
    }

    #[test]
    fn new_output_includes_what_has_scrolled_away() {
        let view = view_after("seq\r\n\x1b[31m1\x1b[0m\r\n2\r\n\r\n10%\r99%\r\n5\r\n$ ");
        assert_eq!(view, View::NewOutput("$ seq\n1\n2\n\n99%\n5\n$".into()));
    }

    #[test]
    fn a_cleared_screen_is_shown_whole() {
        let view = view_after("\x1b[H\x1b[2J\x1b[2;3Hx");
        assert_eq!(view, View::Screen { text: "\n  x".into(), cursor: (2, 4) });
    }

    #[test]
    fn a_full_screen_program_that_has_ended_leaves_no_output() {
        let view = view_after("vi\r\n\x1b[?1049htext\x1b[?1049l$ ");
        assert_eq!(view, View::NewOutput("$ vi\n$".into()));
    }

    #[test]
    fn the_cursors_position_is_reported() {
        assert_eq!(at_prompt().feed(b"\x1b[6n"), "\x1b[2;3R");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn successive_views_show_each_line_once(batches in vec(vec("[a-z]{1,20}", 0..12), 1..5)) {
            let mut screen = at_prompt();
            for lines in batches {
                let lines = [&["$".to_owned()], &lines[..], &["$".to_owned()]].concat();
                screen.feed(&lines.join("\r\n").as_bytes()[1..]);
                prop_assert_eq!(screen.take_view(), View::NewOutput(lines.join("\n")));
            }
        }

        #[test]
        fn any_output_gives_a_bounded_view(
            output in "(\x1b\\[\\??[0-9;]{0,5}[@-~]|\x1b[]78Mc]|[\r\n\t\x08a界\u{301}])*",
        ) {
            let (View::NewOutput(text) | View::Screen { text, .. }) = view_after(&output);
            prop_assert!(text.len() < MAX_BYTES as usize + 60);
            prop_assert!(!text.contains(|it: char| it.is_control() && it != '\n'));
        }
    }
}
