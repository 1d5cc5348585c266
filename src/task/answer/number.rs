//! Finds the numbers in a text, in plain or LaTeX notation. A number is read whole or not at all:
//! `\frac{x}{4}` is a number with no value, and never 4.

use super::fraction::Fraction;
use super::latex;
use crate::base::text::regex;

const MAX_NESTING: usize = 8;
const PI: &str = "3.141592653589793238462643383279";

pub struct Number {
    /// The number's text, without typesetting.
    pub text: String,
    pub value: Option<Fraction>,
}

/// Returns a reply's final answer: the number in its last box, or else its last number.
pub fn final_answer(reply: &str) -> Option<Number> {
    let Some(boxed) = latex::last_boxed(reply) else { return find_all(reply).pop() };
    let result = regex!(r"=|≈|\\approx").split(boxed).last()?;
    let symbols = latex::without_text(result);
    let symbols = regex!("[0-9]e[-+]?[0-9]").replace_all(&symbols, "0");
    let is_expression = regex!(r"[0-9}][a-z]\b|\b[a-z]\s*[-+<>]|[-+]\s*[a-z]\b|\\[lg]eq?\b|[0-9]!");
    // The `=` marks the start of a formula, where a dash is a sign.
    match only(&format!("={result}")) {
        Some(number) if !is_expression.is_match(&symbols) => Some(number),
        _ => Some(Number { text: result.into(), value: None }),
    }
}

/// Returns the text's number, if it has exactly one.
pub fn only(text: &str) -> Option<Number> {
    // Fast path for plain integers: every answer of a dataset is parsed before the run.
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Number { text: text.into(), value: Fraction::from_decimal(text) });
    }
    let [number] = find_all(text).try_into().ok()?;
    Some(number)
}

fn find_all(text: &str) -> Vec<Number> {
    let text = simplify(text);
    let start = regex!(r"[0-9]|\B\.[0-9]|\\(?:frac|sqrt|pi|binom)|[\^_]");
    let mut numbers: Vec<Number> = Vec::new();
    let mut position = 0;
    while let Some(found) = start.find_at(&text, position) {
        let before = &text[position..found.start()];
        let mut parser = Parser { rest: &text[found.start()..], depth: 0 };
        // The 2 in `cm^2` or `x_2` is not a number. An underscore after a space is Markdown.
        if parser.eat("^") || parser.eat("_") {
            if found.as_str() == "^"
                || before.ends_with(|it: char| it.is_alphanumeric() || it == '}')
            {
                parser.exponent();
            }
            position = text.len() - parser.rest.len();
            continue;
        }
        let mut value = parser.product();
        let end = text.len() - parser.rest.len();
        // A dash after a word or a number is not a minus sign.
        let preceding = &text[..found.start()];
        let is_negative = preceding.strip_suffix('-').is_some_and(|earlier| {
            !earlier.ends_with(|it: char| it.is_alphanumeric() || it == '-')
        });
        if is_negative {
            value = value.map(Fraction::negated);
        }
        let is_operand = !numbers.is_empty() && regex!(r"^ *(?:[+×]|\*\*?) *$").is_match(before);
        let is_argument = regex!(r"\\(?:log|ln|exp|sin|cos|tan|pm)[ ({]*$|± *$").is_match(before);
        let is_base = regex!(r"^ *\) *\^").is_match(parser.rest);
        let written = &text[found.start() - usize::from(is_negative)..end];
        if is_operand || is_argument || is_base {
            numbers.push(Number { text: format!("{written}, in an expression"), value: None });
        } else {
            numbers.push(Number { text: written.into(), value });
        }
        position = end;
    }
    numbers
}

/// Normalizes each notation to one spelling, and removes anything between a sign and its digits.
fn simplify(text: &str) -> String {
    let text = latex::with_plain_separators(text);
    let text = latex::unwrap_styles(&text);
    let text = regex!(r"[⁻⁰¹²³⁴-⁹]+").replace_all(&text, |found: &regex::Captures| {
        let plain =
            |raised| "⁻⁰¹²³⁴⁵⁶⁷⁸⁹".chars().zip("-0123456789".chars()).find(|it| it.0 == raised);
        format!("^{{{}}}", found[0].chars().filter_map(plain).map(|it| it.1).collect::<String>())
    });
    let mut text = text.into_owned();
    for (pattern, replacement) in [
        (regex!(r"\\[dtc]frac"), r"\frac"),
        (regex!(r"\\(?:left|right|displaystyle)\b|\\!"), ""),
        (regex!(r"\\[,;: ]|[~\u{a0}\u{2009}\u{202f}]"), " "),
        (regex!(r"\\(?:times|cdot)|[·⋅]"), "×"),
        (regex!(r"\\div|[÷⁄]"), "/"),
        (regex!(r"[−–]"), "-"),
        (regex!(r"π"), r"\pi "),
        (regex!(r"√"), r"\sqrt "),
        (regex!(r"½"), r"\frac12 "),
        (regex!(r"¼"), r"\frac14 "),
        (regex!(r"¾"), r"\frac34 "),
        (regex!(r"-(?:\\?\p{Sc} ?|\()+"), "-"),
        // Spaces after a sign are cosmetic where a formula starts, and make a list item elsewhere.
        (regex!(r"((?:[=${]|\\[(\[]) *)- +"), "$1-"),
    ] {
        text = pattern.replace_all(&text, replacement).into_owned();
    }
    text
}

/// Reads digits with thousands separators and a decimal point or comma.
fn read_digits(written: &str) -> Option<Fraction> {
    let with_point = regex!(
        r"^(?:[1-9][0-9]{0,2}(?:(?:,[0-9]{2})*,[0-9]{3}|(?:[, '_][0-9]{3})+)|[0-9]*)(?:\.[0-9]+)?$"
    );
    if with_point.is_match(written) {
        return Fraction::from_decimal(&written.replace([',', ' ', '\'', '_'], ""));
    }
    let with_comma = regex!(r"^(?:[1-9][0-9]{0,2}(?:[. ][0-9]{3})+|[0-9]+)(?:,[0-9]+)?$");
    if with_comma.is_match(written) {
        return Fraction::from_decimal(&written.replace(['.', ' '], "").replace(',', "."));
    }
    None
}

/// Each method consumes its whole construct, even where that has no value.
struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(prefix) else { return false };
        self.rest = rest;
        true
    }

    /// `pattern` is anchored at the start.
    fn take(&mut self, pattern: &regex::Regex) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at(pattern.find(self.rest)?.end());
        self.rest = rest;
        Some(taken)
    }

    /// Such as `3/4`, `2\sqrt{3}`, `1\frac{1}{2}` or `6.6 × 10^{-34}`.
    fn product(&mut self) -> Option<Fraction> {
        let is_mixed = regex!(
            r"^[0-9]+(?: *\\frac *(?:\{[0-9]+\}|[0-9]) *(?:\{[0-9]+\}|[0-9])| [0-9]{1,2}/[0-9])"
        );
        if is_mixed.is_match(self.rest) {
            let whole = Fraction::from_decimal(self.take(regex!("^[0-9]+ *"))?.trim_end());
            let part = self.quotient();
            return whole?.plus(&part?);
        }
        self.quotient()
    }

    fn quotient(&mut self) -> Option<Fraction> {
        let mut value = self.power();
        loop {
            let divides = regex!(r"^ ?/ ?(?:[0-9]|\\(?:sqrt|pi))").is_match(self.rest);
            let multiplies =
                regex!(r"^ *(?:[×x*] *10(?:\^|\*\*)|\\(?:frac|sqrt|pi))").is_match(self.rest);
            if !divides && !multiplies {
                return value;
            }
            self.take(regex!("^ *[/×x*]? *"));
            let factor = self.power();
            value = value.zip(factor).and_then(|(value, factor)| {
                if divides { value.over(&factor) } else { value.times(&factor) }
            });
        }
    }

    fn power(&mut self) -> Option<Fraction> {
        let base = self.atom();
        if self.take(regex!(r"^ *\^ *(?:\\circ|\{ *(?:\\circ|st|nd|rd|th) *\})")).is_some() {
            return base;
        }
        if regex!(r"^(?:\^|\*\*-?[0-9])").is_match(self.rest) {
            self.take(regex!(r"^(?:\^|\*\*)"));
            let exponent = self.exponent();
            return base?.power(&exponent?);
        }
        base
    }

    fn atom(&mut self) -> Option<Fraction> {
        if self.eat(r"\frac") {
            let (top, bottom) = (self.argument(), self.argument());
            return top?.over(&bottom?);
        }
        if self.eat(r"\binom") {
            self.argument();
            self.argument();
            return None;
        }
        if self.eat(r"\sqrt") {
            let degree = self.take(regex!(r"^\[[^\]]{0,20}\]"));
            let radicand = self.exponent();
            return radicand.filter(|_| degree.is_none())?.square_root();
        }
        if self.eat(r"\pi") {
            return Fraction::from_decimal(PI);
        }
        let digits = regex!(r"^(?:[1-9][0-9]{0,2}(?:[ '_][0-9]{3})+\b|[0-9]*)(?:[.,][0-9]+)*");
        let written = self.take(digits).filter(|written| !written.is_empty())?;
        let value = read_digits(written);
        // A repeating decimal.
        if self.take(regex!(r"^\.?\\(?:overline|bar|dot)")).is_some() {
            self.argument();
            return None;
        }
        match self.take(regex!("^[eE][-+]?[0-9]+")) {
            Some(exponent) => {
                let exponent = Fraction::from_decimal(&exponent[1..])?;
                value?.times(&Fraction::from(10).power(&exponent)?)
            }
            None => value,
        }
    }

    /// Parses an argument, or an informal exponent as in `10^-34` and `10^(-34)`.
    fn exponent(&mut self) -> Option<Fraction> {
        match self.take(regex!(r"^ ?(?:[-+]?[0-9]+(?:\.[0-9]+)?|\([^()]{0,40}\))")) {
            Some(written) => self.evaluate(written.trim_matches([' ', '(', ')'])),
            None => self.argument(),
        }
    }

    /// A group in braces, or one token.
    fn argument(&mut self) -> Option<Fraction> {
        self.rest = self.rest.trim_start_matches(' ');
        if self.rest.starts_with('{') {
            // An unclosed group consumes the rest of the text, which keeps the search linear.
            let (inside, rest) = latex::split_group(self.rest).unwrap_or_default();
            self.rest = rest;
            return self.evaluate(inside);
        }
        let token = self.take(regex!(r"^(?:\\[a-zA-Z]+|\w)"))?;
        self.evaluate(token)
    }

    /// Evaluates a text that is exactly one signed number.
    fn evaluate(&self, text: &str) -> Option<Fraction> {
        if self.depth == MAX_NESTING {
            return None;
        }
        let mut inner = Parser { rest: text.trim(), depth: self.depth + 1 };
        let sign = inner.take(regex!("^[-+] *")).unwrap_or_default();
        let value = inner.product().filter(|_| inner.rest.is_empty())?;
        Some(if sign.starts_with('-') { value.negated() } else { value })
    }
}
