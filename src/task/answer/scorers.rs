//! The built-in ways of comparing a reply with the right answers.

use crate::base::outcome::TaskResult;
use crate::base::text;
use crate::base::typed::{self, Invalid};
use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

const NAMES: [&str; 5] = ["exact", "numeric", "regex", "f1", "boxed"];
const DEFAULT_TOLERANCE: f64 = 1e-6;
const MAX_CACHED_PATTERNS: usize = 256;

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Kind {
    #[default]
    Exact,
    Numeric,
    Regex,
    F1,
    Boxed,
}

crate::base::schema::describe!(Kind, |_| {
    "anyOf": [{"enum": NAMES}, {"type": "string", "pattern": r"^token_f1$|\.py(:.*)?$"}]
});

impl TryFrom<String> for Kind {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        Ok(match name.as_str() {
            "exact" => Self::Exact,
            "numeric" => Self::Numeric,
            "regex" => Self::Regex,
            "f1" | "token_f1" => Self::F1,
            "boxed" => Self::Boxed,
            _ if name.contains(".py") => {
                return Err("a row can't name a program; move it to the config file".into());
            }
            _ => {
                return Err(format!("there is no such scorer; {}", typed::suggest(&name, NAMES)));
            }
        })
    }
}

pub struct Scorer {
    kind: Kind,
    answers: Vec<String>,
    /// For `regex` with no `pattern`, the answers are patterns themselves.
    answer_patterns: Vec<Regex>,
    pattern: Option<Regex>,
    tolerance: f64,
    ignore_case: bool,
    window: Option<usize>,
}

/// Most datasets use one pattern for all their rows, and compiling it is the slow part.
fn compile(key: &str, pattern: &str, ignore_case: bool) -> Result<Regex, Invalid> {
    static CACHE: LazyLock<Mutex<HashMap<(String, bool), Regex>>> = LazyLock::new(Mutex::default);
    let wanted = (pattern.to_string(), ignore_case);
    if let Some(regex) = CACHE.lock().unwrap().get(&wanted) {
        return Ok(regex.clone());
    }
    let regex = RegexBuilder::new(pattern).case_insensitive(ignore_case).build();
    let regex = regex
        .map_err(|error| Invalid::new(key, error.to_string().lines().last().unwrap_or_default()))?;
    let mut cache = CACHE.lock().unwrap();
    if cache.len() < MAX_CACHED_PATTERNS {
        cache.insert(wanted, regex.clone());
    }
    Ok(regex)
}

impl Scorer {
    pub fn new(
        kind: Kind,
        answers: Vec<String>,
        pattern: Option<&str>,
        tolerance: Option<f64>,
        ignore_case: bool,
    ) -> Result<Self, Invalid> {
        let is_number = |answer: &&String| NUMBER.find_iter(answer).count() == 1;
        if let Some(answer) =
            answers.iter().filter(|_| kind == Kind::Numeric).find(|answer| !is_number(answer))
        {
            let answer = text::excerpt(answer, 60);
            return Err(Invalid::new(
                "answer",
                format!("`{answer}` is not one number, such as 1234.5"),
            ));
        }
        if tolerance.is_some_and(|tolerance| tolerance < 0.0) {
            return Err(Invalid::new("tolerance", "it is below 0"));
        }
        let as_patterns = answers.iter().filter(|_| kind == Kind::Regex && pattern.is_none());
        Ok(Self {
            kind,
            answer_patterns: as_patterns
                .map(|answer| compile("answer", answer, ignore_case))
                .collect::<Result<_, _>>()?,
            pattern: pattern.map(|pattern| compile("pattern", pattern, ignore_case)).transpose()?,
            answers,
            tolerance: tolerance.unwrap_or(DEFAULT_TOLERANCE),
            ignore_case,
            window: None,
        })
    }

    /// Looks only at the reply's last characters.
    pub fn reading_last(self, characters: usize) -> Self {
        Self { window: Some(characters), ..self }
    }

    /// A reply that gets full reward, if one follows from the answer.
    pub fn right_reply(&self) -> Option<String> {
        let answer = self.answers.first()?;
        let reply =
            if self.kind == Kind::Boxed { format!("\\boxed{{{answer}}}") } else { answer.clone() };
        let is_guess = self.pattern.is_some() || self.kind == Kind::Regex;
        (!is_guess || self.score(&reply).reward == 1.0).then_some(reply)
    }

    fn extract<'a>(&self, reply: &'a str) -> Option<&'a str> {
        let start = self.window.and_then(|count| reply.char_indices().nth_back(count - 1));
        let mut reply = &reply[start.map_or(0, |(at, _)| at)..];
        if let Some(pattern) = &self.pattern {
            let found = pattern.captures_iter(reply).last()?;
            reply = found.get(1).or(found.get(0))?.as_str();
        }
        match self.kind {
            Kind::Numeric => Some(NUMBER.find_iter(reply).last()?.as_str()),
            Kind::Boxed => last_boxed(reply),
            _ => Some(reply.trim()),
        }
    }

    pub fn score(&self, reply: &str) -> TaskResult {
        let given = self.extract(reply);
        let reward = given.map_or(0.0, |given| match self.kind {
            Kind::Regex if self.pattern.is_none() => {
                f64::from(self.answer_patterns.iter().any(|it| it.is_match(given)))
            }
            Kind::Regex if self.answers.is_empty() => 1.0,
            _ => self.answers.iter().map(|answer| self.compare(given, answer)).fold(0.0, f64::max),
        });
        let result = TaskResult { accuracy: f64::from(reward == 1.0), ..TaskResult::new(reward) };
        result.with("extracted", given.map(|given| text::excerpt(given, 500)))
    }

    fn compare(&self, given: &str, answer: &str) -> f64 {
        let spaced = |text: &str| {
            let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            if self.ignore_case { text.to_lowercase() } else { text }
        };
        match self.kind {
            Kind::Exact | Kind::Regex => f64::from(spaced(given) == spaced(answer)),
            Kind::Numeric => f64::from(
                NUMBER
                    .find(answer)
                    .is_some_and(|answer| is_close(given, answer.as_str(), self.tolerance)),
            ),
            Kind::F1 => token_f1(given, answer),
            Kind::Boxed => {
                f64::from(plain_latex(given) == plain_latex(last_boxed(answer).unwrap_or(answer)))
            }
        }
    }
}

/// A decimal with optional thousands commas, exponent and denominator. A dash between two
/// numbers is no sign.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let digits = r"(?:(?:[0-9]{1,3}(?:,[0-9]{3})+\b|[0-9]+)(?:\.[0-9]+)?|\B\.[0-9]+)";
    Regex::new(&format!(r"(?:\B[-−]\$?)?{digits}(?:[eE][-+]?[0-9]+)?(?:/[0-9]+)?"))
        .expect("the pattern is fixed")
});

fn is_close(given: &str, answer: &str, tolerance: f64) -> bool {
    let [given, answer] =
        [given, answer].map(|number| number.replace([',', '$'], "").replace('−', "-"));
    // Floats would call large neighbours equal.
    if let (Ok(given), Ok(answer)) = (given.parse::<i128>(), answer.parse::<i128>()) {
        return given.abs_diff(answer) as f64 <= tolerance;
    }
    let value = |number: &str| {
        let (top, bottom) = number.split_once('/').unwrap_or((number, "1"));
        Some(top.parse::<f64>().ok()? / bottom.parse::<f64>().ok()?)
    };
    value(&given)
        .zip(value(&answer))
        .is_some_and(|(given, answer)| (given - answer).abs() <= tolerance)
}

/// SQuAD's measure: shared words, ignoring case, punctuation and articles.
fn token_f1(given: &str, answer: &str) -> f64 {
    let words = |text: &str| {
        let text = text.to_lowercase().replace(|c: char| c.is_ascii_punctuation(), "");
        let mut counts = HashMap::new();
        for word in text.split_whitespace().filter(|word| !matches!(*word, "a" | "an" | "the")) {
            *counts.entry(word.to_string()).or_insert(0u32) += 1;
        }
        counts
    };
    let (given_words, answer_words) = (words(given), words(answer));
    if answer_words.is_empty() {
        return f64::from(given.trim().eq_ignore_ascii_case(answer.trim()));
    }
    let shared: u32 = answer_words
        .iter()
        .map(|(word, count)| *count.min(given_words.get(word).unwrap_or(&0)))
        .sum();
    2.0 * f64::from(shared)
        / f64::from(given_words.values().chain(answer_words.values()).sum::<u32>())
}

/// What stands in the last `\boxed{...}`, whose braces may nest.
fn last_boxed(reply: &str) -> Option<&str> {
    let inside = reply.rsplit_once("\\boxed")?.1.trim_start().strip_prefix('{')?;
    let (mut depth, mut is_escaped) = (1, false);
    let end = inside.find(|character| {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
        depth == 0
    })?;
    Some(&inside[..end])
}

/// Without case, spaces, and the LaTeX that changes only how an answer looks.
fn plain_latex(answer: &str) -> String {
    static WRAPPER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}")
            .expect("the pattern is fixed")
    });
    static LOOKS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\\(?:left|right)\b|\\[!,; ]|\^\{?\\circ\}?|\\?[$%]|\s")
            .expect("the pattern is fixed")
    });
    let unwrapped =
        WRAPPER.replace_all(answer, "$1").replace("\\dfrac", "\\frac").replace("\\tfrac", "\\frac");
    LOOKS.replace_all(&unwrapped, "").trim_end_matches('.').to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn reward(kind: Kind, answer: &str, reply: &str) -> f64 {
        Scorer::new(kind, vec![answer.into()], None, None, false).unwrap().score(reply).reward
    }

    #[test]
    fn each_scorer_tells_right_from_wrong() {
        use Kind::*;
        for (kind, answer, reply, expected) in [
            (Exact, "New York", " New  York\n", 1.0),
            (Exact, "New York", "new york", 0.0),
            (Numeric, "1234.5", "From 7 I get $1,234.50.", 1.0),
            (Numeric, "-3", "x = −3", 1.0),
            (Numeric, "-3", "it is 5-3", 0.0),
            (Numeric, "0.75", "so 3/4", 1.0),
            (Numeric, "5", "the end.5", 1.0),
            (Numeric, "42", "42 or 43", 0.0),
            (Numeric, "9007199254740993", "9007199254740992", 0.0),
            (Numeric, "1", "0/0", 0.0),
            (Regex, r"^gr[ae]y$", "grey", 1.0),
            (Regex, r"^gr[ae]y$", "greyish", 0.0),
            (F1, "the Eiffel Tower", "Eiffel tower, in Paris", 2.0 / 3.0),
            (F1, "A", "", 0.0),
            (Boxed, r"\frac{1}{2}", r"\boxed{3} no, $\boxed{\dfrac{1}{ 2}}$", 1.0),
            (Boxed, "Paris", r"\boxed{\text{paris}}", 1.0),
            (Boxed, r"\leftarrow", r"\boxed{\rightarrow}", 0.0),
            (Boxed, "3", r"\boxed{3} no, \boxed{4", 0.0),
            (Boxed, "3", "3", 0.0),
        ] {
            assert_eq!(reward(kind, answer, reply), expected, "{kind:?} {answer} {reply}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_reply_gets_a_reward_from_0_to_1(reply in r"(\\boxed|[{}\\é1,./e −-]){0,12}") {
            for kind in [Kind::Exact, Kind::Numeric, Kind::Regex, Kind::F1, Kind::Boxed] {
                prop_assert!((0.0..=1.0).contains(&reward(kind, "1", &reply)));
            }
            prop_assert_eq!(reward(Kind::Boxed, "1", &format!("{reply}\\boxed{{1}}")), 1.0);
        }
    }
}
