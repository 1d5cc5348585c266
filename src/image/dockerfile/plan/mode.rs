//! The value of `--chmod`.

use anyhow::{Context, Error, Result};
use serde::Serialize;
use std::str::FromStr;

const ALL_BITS: u32 = 0o7777;

#[derive(Debug, Serialize)]
pub enum ModeChange {
    Octal(u32),
    /// Such as `u=rwX,go+r`.
    Symbolic(Vec<Clause>),
}

#[derive(Debug, Serialize)]
pub struct Clause {
    /// The bits that it may change.
    mask: u32,
    operator: char,
    permissions: String,
}

impl FromStr for ModeChange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let change = match u32::from_str_radix(text, 8) {
            Ok(mode) if !text.starts_with('+') => (mode <= ALL_BITS).then_some(Self::Octal(mode)),
            _ => parse_clauses(text).map(Self::Symbolic),
        };
        change.with_context(|| format!("{text:?} is not a mode such as 755 or u=rwX,go+r"))
    }
}

fn parse_clauses(text: &str) -> Option<Vec<Clause>> {
    const OPERATORS: [char; 3] = ['+', '-', '='];
    let mut clauses = Vec::new();
    for part in text.split(',') {
        let (classes, actions) = part.split_at(part.find(OPERATORS)?);
        let mut mask = if classes.is_empty() { ALL_BITS } else { 0 };
        for class in classes.chars() {
            mask |= [0o4700, 0o2070, 0o1007, ALL_BITS]["ugoa".find(class)?];
        }
        let operators = actions.chars().filter(|c| OPERATORS.contains(c));
        for (operator, permissions) in operators.zip(actions.split(OPERATORS).skip(1)) {
            if !permissions.chars().all(|c| "rwxXstugo".contains(c)) {
                return None;
            }
            clauses.push(Clause { mask, operator, permissions: permissions.into() });
        }
    }
    Some(clauses)
}

impl ModeChange {
    /// The permission bits that a file with these gets.
    pub fn apply(&self, mode: u32, is_dir: bool) -> u32 {
        match self {
            Self::Octal(mode) => *mode,
            Self::Symbolic(clauses) => {
                clauses.iter().fold(mode & ALL_BITS, |mode, clause| clause.apply(mode, is_dir))
            }
        }
    }
}

impl Clause {
    fn apply(&self, mode: u32, is_dir: bool) -> u32 {
        let bits_of = |permission| match permission {
            'r' => 0o444,
            'w' => 0o222,
            'x' => 0o111,
            'X' if is_dir || mode & 0o111 != 0 => 0o111,
            's' => 0o6000,
            't' => 0o1000,
            'u' => (mode >> 6 & 7) * 0o111,
            'g' => (mode >> 3 & 7) * 0o111,
            'o' => (mode & 7) * 0o111,
            _ => 0,
        };
        let bits = self.permissions.chars().fold(0, |all, one| all | bits_of(one)) & self.mask;
        match self.operator {
            '+' => mode | bits,
            '-' => mode & !bits,
            _ => mode & !self.mask | bits,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_change_as_with_chmod() {
        for (text, before, is_dir, after) in [
            ("4750", 0o644, false, 0o4750),
            ("+x", 0o644, false, 0o755),
            ("u=rwX,go=rX", 0o600, false, 0o644),
            ("u=rwX,go=rX", 0o600, true, 0o755),
            ("g=u-w,o=,u+s", 0o744, false, 0o4750),
        ] {
            assert_eq!(text.parse::<ModeChange>().unwrap().apply(before, is_dir), after, "{text}");
        }
    }

    #[test]
    fn malformed_modes_are_rejected() {
        for text in ["888", "17777", "rwx", "z+r", "u+q", "u+r,"] {
            assert!(text.parse::<ModeChange>().is_err(), "{text}");
        }
    }
}
