//! Converts keystrokes to the bytes that a terminal sends. Keys have tmux's names.

const ESCAPE: u8 = 0x1b;
const SHIFT: u8 = 1;
const META: u8 = 2;
const CONTROL: u8 = 4;

enum Key {
    Character(u8),
    /// The last letter of a sequence that depends on the cursor key mode.
    Cursor(char),
    /// The last letter of the sequence of F1 to F4.
    Function(char),
    /// The number in a sequence that ends with `~`.
    Numbered(u8),
    BackTab,
}

/// Text is sent as it is, unless all of it names one key. `is_application_mode` is the cursor key
/// mode that the program has selected.
pub fn encode(keystrokes: &str, is_application_mode: bool) -> Vec<u8> {
    encode_key(keystrokes, is_application_mode).unwrap_or_else(|| keystrokes.into())
}

fn encode_key(name: &str, is_application_mode: bool) -> Option<Vec<u8>> {
    let (modifiers, name) = split_modifiers(name);
    let parameter = modifiers + 1;
    let sequence = match find_key(name)? {
        Key::Character(byte) => {
            let byte = if modifiers & CONTROL == 0 { byte } else { with_control(byte)? };
            let prefix = (modifiers & META != 0).then_some(ESCAPE);
            return (modifiers & SHIFT == 0).then(|| prefix.into_iter().chain([byte]).collect());
        }
        Key::Cursor(letter) | Key::Function(letter) if modifiers != 0 => {
            format!("\x1b[1;{parameter}{letter}")
        }
        Key::Cursor(letter) if !is_application_mode => format!("\x1b[{letter}"),
        Key::Cursor(letter) | Key::Function(letter) => format!("\x1bO{letter}"),
        Key::Numbered(number) if modifiers != 0 => format!("\x1b[{number};{parameter}~"),
        Key::Numbered(number) => format!("\x1b[{number}~"),
        Key::BackTab => "\x1b[Z".into(),
    };
    Some(sequence.into())
}

fn split_modifiers(mut name: &str) -> (u8, &str) {
    if name.len() == 2
        && let Some(letter) = name.strip_prefix('^')
    {
        return (CONTROL, letter);
    }
    let mut modifiers = 0;
    loop {
        modifiers |= match name.as_bytes() {
            [b'C' | b'c', b'-', _, ..] => CONTROL,
            [b'M' | b'm', b'-', _, ..] => META,
            [b'S' | b's', b'-', _, ..] => SHIFT,
            _ => return (modifiers, name),
        };
        name = &name[2..];
    }
}

fn find_key(name: &str) -> Option<Key> {
    if let [byte] = name.as_bytes() {
        return Some(Key::Character(*byte));
    }
    Some(match name.to_ascii_lowercase().as_str() {
        "enter" => Key::Character(b'\r'),
        "tab" => Key::Character(b'\t'),
        "space" => Key::Character(b' '),
        "escape" => Key::Character(ESCAPE),
        "bspace" => Key::Character(0x7f),
        "btab" => Key::BackTab,
        "up" => Key::Cursor('A'),
        "down" => Key::Cursor('B'),
        "right" => Key::Cursor('C'),
        "left" => Key::Cursor('D'),
        "end" => Key::Cursor('F'),
        "home" => Key::Cursor('H'),
        "ic" | "insert" => Key::Numbered(2),
        "dc" | "delete" => Key::Numbered(3),
        "ppage" | "pageup" | "pgup" => Key::Numbered(5),
        "npage" | "pagedown" | "pgdn" => Key::Numbered(6),
        "f1" => Key::Function('P'),
        "f2" => Key::Function('Q'),
        "f3" => Key::Function('R'),
        "f4" => Key::Function('S'),
        "f5" => Key::Numbered(15),
        "f6" => Key::Numbered(17),
        "f7" => Key::Numbered(18),
        "f8" => Key::Numbered(19),
        "f9" => Key::Numbered(20),
        "f10" => Key::Numbered(21),
        "f11" => Key::Numbered(23),
        "f12" => Key::Numbered(24),
        _ => return None,
    })
}

fn with_control(byte: u8) -> Option<u8> {
    match byte {
        b' ' | b'@'..=b'_' | b'a'..=b'z' => Some(byte & 0x1f),
        b'?' => Some(0x7f),
        b'/' | b'-' => Some(0x1f),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_keys_name_sends_the_key() {
        for (name, sent) in [
            ("C-c", "\x03"),
            ("^D", "\x04"),
            ("C-\\", "\x1c"),
            ("C-Space", "\0"),
            ("M-x", "\x1bx"),
            ("C-M-a", "\x1b\x01"),
            ("Enter", "\r"),
            ("escape", "\x1b"),
            ("Up", "\x1b[A"),
            ("C-Left", "\x1b[1;5D"),
            ("F1", "\x1bOP"),
            ("S-F5", "\x1b[15;2~"),
            ("PageDown", "\x1b[6~"),
        ] {
            assert_eq!(encode(name, false), sent.as_bytes(), "{name}");
        }
    }

    #[test]
    fn cursor_keys_follow_the_programs_mode() {
        assert_eq!(encode("Up", true), b"\x1bOA");
    }

    #[test]
    fn text_that_only_resembles_a_key_is_typed() {
        for text in ["", "C-", "C-c\n", "C-cc", "Enter Enter", "^", "^é", "é", "C-é", "S-a", "F13"]
        {
            assert_eq!(encode(text, false), text.as_bytes(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_line_of_text_is_typed_as_it_is(text in "([CMS]-|\\^)*\\PC{3,8}\n") {
            prop_assert_eq!(encode(&text, false), text.as_bytes());
        }
    }
}
