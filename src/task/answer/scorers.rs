//! The built-in scorers, which compare a reply with the correct answers.

use super::fraction::Fraction;
use super::{latex, number};
use crate::base::outcome::TaskResult;
use crate::base::text::{self, regex};
use crate::base::thinking;
use crate::base::typed::{self, Invalid};
use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

const NAMES: [&str; 6] = ["exact", "numeric", "regex", "f1", "boxed", "math"];
/// With no `tolerance`, a number must be within both of these, so that 0 does not match a tiny
/// answer.
const ABSOLUTE_TOLERANCE: f64 = 1e-6;
const RELATIVE_TOLERANCE: f64 = 1e-5;
const MAX_CACHED_PATTERNS: usize = 256;

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum ScorerKind {
    #[default]
    Exact,
    Numeric,
    Regex,
    F1,
    Boxed,
    Math,
}

crate::base::schema::describe!(ScorerKind, |_| {
    "anyOf": [{"enum": NAMES}, {"type": "string", "pattern": r"^token_f1$|\.py(:.*)?$"}]
});

impl TryFrom<String> for ScorerKind {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        Ok(match name.as_str() {
            "exact" => Self::Exact,
            "numeric" => Self::Numeric,
            "regex" => Self::Regex,
            "f1" | "token_f1" => Self::F1,
            "boxed" => Self::Boxed,
            "math" => Self::Math,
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
    kind: ScorerKind,
    answers: Vec<String>,
    /// For `regex` with no `pattern`, the answers are patterns themselves.
    answer_patterns: Vec<Regex>,
    /// For `numeric`, the answers' values.
    numbers: Vec<Fraction>,
    /// The answers that were written as floats, whose spelling is lost.
    floats: Vec<f64>,
    pattern: Option<Regex>,
    tolerance: Option<f64>,
    ignore_case: bool,
    window: Option<usize>,
}

/// Compiles a regex through a cache: most datasets use one pattern for all rows, and compiling is
/// slow.
pub fn compile(key: &str, pattern: &str, ignore_case: bool) -> Result<Regex, Invalid> {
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

/// The pattern's last match, or that match's first group.
pub fn last_match<'a>(pattern: &Regex, reply: &'a str) -> Option<&'a str> {
    let found = pattern.captures_iter(reply).last()?;
    Some(found.get(1).or(found.get(0))?.as_str())
}

fn read_number(answer: &str) -> Result<Fraction, Invalid> {
    let reject = |problem: &str| {
        Err(Invalid::new("answer", format!("`{}` {problem}", text::excerpt(answer, 60))))
    };
    let Some(number::Number { text, value: Some(value) }) = number::only(answer) else {
        return reject("is not one number, such as 1234.5");
    };
    if regex!(r"^-?(?:0|[0-9]{4,}|[0-9]+\.[0-9.]+),|,(?:[0-9]{1,2}|[0-9]{4,})$").is_match(&text) {
        return reject("has a comma that does not separate thousands; write a decimal point");
    }
    Ok(value)
}

impl Scorer {
    pub fn new(
        kind: ScorerKind,
        answers: Vec<String>,
        pattern: Option<&str>,
        tolerance: Option<f64>,
        ignore_case: bool,
    ) -> Result<Self, Invalid> {
        let as_numbers = answers.iter().filter(|_| kind == ScorerKind::Numeric);
        let numbers = as_numbers.map(|answer| read_number(answer)).collect::<Result<_, _>>()?;
        if tolerance.is_some_and(|tolerance| tolerance < 0.0) {
            return Err(Invalid::new("tolerance", "the value must not be negative"));
        }
        let as_patterns = answers.iter().filter(|_| kind == ScorerKind::Regex && pattern.is_none());
        Ok(Self {
            kind,
            answer_patterns: as_patterns
                .map(|answer| compile("answer", answer, ignore_case))
                .collect::<Result<_, _>>()?,
            pattern: pattern.map(|pattern| compile("pattern", pattern, ignore_case)).transpose()?,
            answers,
            numbers,
            floats: Vec::new(),
            tolerance,
            ignore_case,
            window: None,
        })
    }

    /// Also accepts any decimal spelling of these, such as `2.50` for 2.5.
    pub fn accepting_floats(self, floats: Vec<f64>) -> Self {
        Self { floats, ..self }
    }

    /// Restricts scoring to the last `characters` of the reply.
    pub fn reading_last(self, characters: usize) -> Self {
        Self { window: Some(characters), ..self }
    }

    /// Whether the task's pattern or answer mentions thinking tags, which must then be kept.
    pub fn expects_thinking(&self) -> bool {
        let pattern = self.pattern.iter().map(Regex::as_str);
        let mut texts = pattern.chain(self.answers.iter().map(String::as_str));
        texts.any(|text| thinking::has_tag(&text.replace('\\', "")))
    }

    /// Returns a reply that gets full reward, if one can be derived from the answer.
    pub fn correct_reply(&self) -> Option<String> {
        let answer = self.answers.first()?;
        let reply = if self.kind == ScorerKind::Boxed {
            format!("\\boxed{{{answer}}}")
        } else {
            answer.clone()
        };
        let is_guess = self.pattern.is_some() || self.kind == ScorerKind::Regex;
        (!is_guess || self.score(&reply).reward == 1.0).then_some(reply)
    }

    fn extract<'a>(&self, reply: &'a str) -> Option<&'a str> {
        let start = self.window.and_then(|count| reply.char_indices().nth_back(count - 1));
        let mut reply = &reply[start.map_or(0, |(at, _)| at)..];
        if let Some(pattern) = &self.pattern {
            reply = last_match(pattern, reply)?;
        }
        if self.kind == ScorerKind::Boxed { latex::last_boxed(reply) } else { Some(reply.trim()) }
    }

    pub fn score(&self, reply: &str) -> TaskResult {
        let (given, reward) = match self.extract(reply) {
            None => (None, 0.0),
            Some(given) if self.kind == ScorerKind::Numeric => {
                let number = number::final_answer(given);
                let reward = f64::from(number.as_ref().is_some_and(|it| self.is_correct(it)));
                (number.map(|number| number.text), reward)
            }
            Some(given) => (Some(given.into()), self.score_text(given)),
        };
        let result = TaskResult { accuracy: f64::from(reward == 1.0), ..TaskResult::new(reward) };
        result.with("extracted", given.map(|given| text::excerpt(&given, 500)))
    }

    /// A number with no value, such as a boxed `4m`, is correct only if it matches an answer's
    /// text.
    fn is_correct(&self, given: &number::Number) -> bool {
        match &given.value {
            Some(value) => self.is_close(value),
            None => self.answers.iter().any(|answer| given.text.trim() == answer.trim()),
        }
    }

    fn is_close(&self, given: &Fraction) -> bool {
        self.numbers.iter().any(|answer| {
            let is_within = |tolerance: Option<Fraction>| {
                tolerance.is_some_and(|tolerance| given.is_within(&tolerance, answer))
            };
            let relative = || Fraction::from_float(RELATIVE_TOLERANCE)?.times(answer);
            is_within(Fraction::from_float(self.tolerance.unwrap_or(ABSOLUTE_TOLERANCE)))
                && (self.tolerance.is_some() || is_within(relative()))
        })
    }

    fn score_text(&self, given: &str) -> f64 {
        if given.contains('.') && given.parse().is_ok_and(|number| self.floats.contains(&number)) {
            return 1.0;
        }
        match self.kind {
            ScorerKind::Regex if self.pattern.is_none() => {
                f64::from(self.answer_patterns.iter().any(|it| it.is_match(given)))
            }
            ScorerKind::Regex if self.answers.is_empty() => 1.0,
            _ => self.answers.iter().map(|answer| self.compare(given, answer)).fold(0.0, f64::max),
        }
    }

    fn compare(&self, given: &str, answer: &str) -> f64 {
        let spaced = |text: &str| {
            let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            if self.ignore_case { text.to_lowercase() } else { text }
        };
        match self.kind {
            ScorerKind::F1 => token_f1(given, answer),
            ScorerKind::Boxed => {
                f64::from(latex::is_same(given, latex::last_boxed(answer).unwrap_or(answer)))
            }
            _ => f64::from(spaced(given) == spaced(answer)),
        }
    }
}

/// SQuAD's F1 over words, ignoring case, punctuation and articles.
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

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn reward(kind: ScorerKind, answer: &str, reply: &str) -> f64 {
        Scorer::new(kind, vec![answer.into()], None, None, false).unwrap().score(reply).reward
    }

    #[test]
    fn each_scorer_tells_right_from_wrong() {
        use ScorerKind::*;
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

    #[track_caller]
    fn check(kind: ScorerKind, expected: f64, pairs: &[(&str, &str)]) {
        let wrong: Vec<_> = pairs
            .iter()
            .filter(|(answer, reply)| reward(kind, answer, reply) != expected)
            .collect();
        assert!(wrong.is_empty(), "not {expected}: {wrong:#?}");
    }

    #[test]
    fn numeric_reads_a_typeset_number_whole() {
        let pairs = [
            ("7250", r"The total is $\boxed{7{,}250}$."),
            ("12000", r"It makes $12\,000$."),
            ("12000", r"It makes $12,\!000$."),
            ("1234567.5", "1\u{202f}234\u{202f}567.5"),
            ("12000", "12 000 people"),
            ("100000", "Rs 1,00,000"),
            ("0.125", "0,125"),
            ("1234.56", "1.234,56 €"),
            ("0.75", r"$\frac{3}{4}$"),
            ("-0.75", r"$-\dfrac34$"),
            ("-0.75", r"$x = - \frac{3}{4}$"),
            ("-0.75", r"\frac{-3}{4}"),
            (r"\frac{3}{4}", "0.75"),
            ("1.5", r"1\frac{1}{2}"),
            ("1.5", "1 1/2 cups"),
            ("1.5", "1½ cups"),
            ("-40", r"$-\$40$"),
            ("-40", "-€40"),
            ("40", "Costs:\n- 40"),
            ("36", r"$36\text{ cm}^2$"),
            ("36", r"\boxed{36\text{m}^{2}}"),
            ("9.8", "9.8 m/s²"),
            ("90", r"$90^\circ$"),
            ("25", r"\boxed{25\%}"),
            ("7", r"7 is the value of $x_1$"),
            ("42", "It is **42**."),
            ("42", "It is _42_."),
            ("1024", "2^{10}"),
            ("4m", r"\boxed{4m}"),
            ("1000000", "1_000_000"),
            ("6.6e-34", r"\boxed{6.6e-34}"),
            ("-5", r"\boxed{- 5}"),
            ("-0.5", r"$-\left(\frac12\right)$"),
            ("6.626e-34", r"$6.626 \times 10^{-34}$ J s"),
            ("6.626e-34", "6.626 x 10^-34"),
            ("6.022e23", "6.022×10²³"),
            ("3.4641016", r"2\sqrt{3}"),
            ("1.5707963", r"\frac{\pi}{2}"),
            ("42", r"\boxed{x = 42}, after 3 steps"),
        ];
        check(ScorerKind::Numeric, 1.0, &pairs);
    }

    #[test]
    fn numeric_gives_no_reward_for_part_of_a_number() {
        let pairs = [
            ("250", r"\boxed{7{,}250}"),
            ("0", r"12\,000"),
            ("125", "0,125"),
            ("4", r"\frac{3}{4}"),
            ("4", r"\frac{x}{4}"),
            ("2", r"\frac{1+\sqrt{5}}{2}"),
            ("40", r"$-\$40$"),
            ("2", r"36\text{ cm}^2"),
            ("2", r"\sqrt{2}"),
            ("2", r"2\pi"),
            ("8", r"\sqrt[3]{8}"),
            ("2", r"\binom{5}{2}"),
            ("2", r"\ln 2"),
            ("3", r"0.\overline{3}"),
            ("10", "2^{10}"),
            ("2", "2^n"),
            ("0.5", "(1/2)^2"),
            ("5", r"\pm 5"),
            ("5", r"\boxed{5!}"),
            ("1", r"\sqrt{5} + 1"),
            ("3", "1,2,3"),
            ("4", r"\boxed{(1, 4)}"),
            ("2", r"\boxed{2x}"),
            ("1", r"\boxed{x + 1}"),
        ];
        check(ScorerKind::Numeric, 0.0, &pairs);
    }

    #[test]
    fn the_default_tolerance_holds_at_every_magnitude() {
        let wrong = [
            ("6.626e-34", "0"),
            ("6.626e-34", "6.7e-34"),
            ("0.0000001", "0.0000002"),
            ("0", "1e-9"),
            ("1000000000", "1000000001"),
            ("9007199254740993", "9007199254740992.0"),
            ("1e50", "100000000000000000000000000000000000000000000000001"),
            ("1e400", "2e400"),
            ("1", "9^{9^{9^9}}"),
        ];
        check(ScorerKind::Numeric, 0.0, &wrong);
        check(
            ScorerKind::Numeric,
            1.0,
            &[("1/6", "0.166667"), ("1e400", "10^{400}"), ("0", "-0.0")],
        );
    }

    #[test]
    fn a_given_tolerance_is_absolute_and_inclusive() {
        let scorer =
            Scorer::new(ScorerKind::Numeric, vec!["0.3".into()], None, Some(0.1), false).unwrap();
        let rewards = ["0.4", "0.2", "0.41"].map(|reply| scorer.score(reply).reward);
        assert_eq!(rewards, [1.0, 1.0, 0.0]);
    }

    #[test]
    fn an_answer_with_a_decimal_comma_is_rejected() {
        for answer in ["0,125", "3,5", "1234,567", "1.234,567"] {
            assert!(read_number(answer).unwrap_err().problem.contains("decimal point"), "{answer}");
        }
    }

    fn check_boxed(expected: f64, pairs: &[(&str, &str)]) {
        for (one, other) in pairs {
            let [boxed_one, boxed_other] = [one, other].map(|it| format!(r"\boxed{{{it}}}"));
            check(ScorerKind::Boxed, expected, &[(one, &boxed_other), (other, &boxed_one)]);
        }
    }

    #[test]
    fn boxed_ignores_typesetting() {
        let pairs = [
            ("7250", "7{,}250"),
            ("6000", "6,000"),
            ("1000000", r"1\,000\,000"),
            (r"14,\!400", "14400"),
            ("100, 200", "100,200"),
            (r"\frac12", r"\displaystyle \frac{1}{2}"),
            (r"\frac 1 2", "1/2"),
            (r"-\frac{1}{2}", r"\frac{-1}{2}"),
            (r"\frac\pi2", r"\dfrac{\pi}{2}"),
            (r"2\sqrt3", r"2\sqrt{3}"),
            (r"\sqrt[3]2", r"\sqrt[3]{2}"),
            ("x^2", "{x}^{2}"),
            (".5", "0.5"),
            (r"x \le 3", r"x\leq3"),
            (r"\left( 1, 2 \right]", "(1,2]"),
            (r"\textbf{\text{(A)}}", "(a)"),
            (r"90^{\circ}", "90°"),
        ];
        check_boxed(1.0, &pairs);
        check(ScorerKind::Boxed, 1.0, &[("17", r"\boxed{3} or \fbox{$17$}"), ("5", r"$\boxed 5$")]);
    }

    #[test]
    fn boxed_keeps_different_answers_apart() {
        let pairs = [
            (r"\frac{1}{23}", r"\frac{12}{3}"),
            ("x^{23}", "x^{2}3"),
            (r"\sqrt{23}", r"\sqrt{2}3"),
            ("[1,100]", "[1100]"),
            ("100, 200", "100200"),
            ("0,125", "0125"),
            ("1,2", "12"),
            ("3 1/2", "31/2"),
            ("(1,2)", "[1,2]"),
            (r"\{1\}", "1"),
            (r"\Delta", r"\delta"),
            ("%", "$"),
        ];
        check_boxed(0.0, &pairs);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_integer_equals_itself_and_not_its_neighbour(number in 1000..u128::MAX, separator in r",|\{,\}|\\,|,\\!") {
            let digits: Vec<_> = number.to_string().chars().collect();
            let groups: Vec<_> = digits.rchunks(3).rev().map(String::from_iter).collect();
            let reply = format!(r"\boxed{{{}}}", groups.join(&separator));
            for kind in [ScorerKind::Numeric, ScorerKind::Boxed] {
                prop_assert_eq!(reward(kind, &number.to_string(), &reply), 1.0);
                prop_assert_eq!(reward(kind, &(number + 1).to_string(), &reply), 0.0);
            }
        }

        #[test]
        fn any_reply_gets_a_reward_from_0_to_1(reply in r"(\\boxed|\\frac|\\sqrt|\\pi|[{}\\é01,./e −^_²×-]){0,12}") {
            for kind in [ScorerKind::Exact, ScorerKind::Numeric, ScorerKind::Regex, ScorerKind::F1, ScorerKind::Boxed] {
                prop_assert!((0.0..=1.0).contains(&reward(kind, "1", &reply)));
            }
            prop_assert_eq!(reward(ScorerKind::Boxed, "1", &format!("{reply}\\boxed{{1}}")), 1.0);
        }
    }
}
