//! Test runners whose reports span several lines.

use super::lines::status;
use super::{FAILED, PASSED, Statuses};
use crate::base::text::regex;
use roxmltree::{Document, Node};

/// The XML parser recurses, and a test's output must not be able to overflow the stack.
const MAX_XML_DEPTH: usize = 200;

pub fn phpunit(log: &str) -> Statuses {
    let mut statuses = Statuses::default();
    let mut suite = "None";
    for line in log.split('\n') {
        let result = regex!(r"^\s*((?<pass>✔)|(?<fail>✘)|(?<skip>↩))\s*(?<name>.*)$");
        if let Some(heading) = regex!(r"^(\w.+) \(.+\)$").captures(line) {
            [suite] = heading.extract().1;
        } else if let Some(found) = result.captures(line)
            && let Some(status) = status(&found)
        {
            statuses.set(&format!("{suite} > {}", &found["name"]), status);
        }
    }
    statuses
}

/// A heading with more indentation opens a suite, and one with less only closes the last suite.
pub fn karma(log: &str) -> Statuses {
    let starts = |line: &&str| line.contains("Starting browser");
    let lines = log.split('\n').take_while(|line| !line.starts_with("SUMMARY:"));
    let lines = lines.skip_while(|line| !starts(line)).filter(|line| !starts(line));
    let pattern = regex!(r"^(\s*)([✔✖]?)\s(.*)$");
    let mut statuses = Statuses::default();
    let mut suites = Vec::new();
    let mut depth = 0;
    for (_, [indent, mark, name]) in
        lines.filter_map(|line| Some(pattern.captures(line)?.extract()))
    {
        let indent = indent.chars().count();
        if !mark.is_empty() {
            let test = [&suites[..], &[name]].concat().join(" > ");
            statuses.set(&test, if mark == "✔" { PASSED } else { FAILED });
        } else if indent > depth {
            suites.push(name);
            depth = indent;
        } else if (1..depth).contains(&indent) {
            suites.pop();
            depth = indent;
        }
    }
    statuses
}

/// Maven does not name passing tests, so each test runs alone and its name comes from bash's trace.
pub fn maven(log: &str) -> Statuses {
    let lines = || log.split('\n').map(str::trim);
    let tests = lines().filter_map(|line| regex!(r"^.*-Dtest=(\S+)").captures(line)?.get(1));
    let mut statuses = Vec::new();
    let mut early = Vec::new();
    let mut named = 0;
    for line in lines() {
        named += usize::from(regex!(r"-Dtest=\S").is_match(line));
        let result = regex!("BUILD ((?<pass>SUCCESS)|(?<fail>FAILURE))$").captures(line);
        // A result that is printed before its test's name goes to a test that is left without one.
        let queue = if statuses.len() < named { &mut statuses } else { &mut early };
        queue.extend(result.as_ref().and_then(status));
    }
    tests.map(|test| test.as_str()).zip(statuses.into_iter().chain(early)).collect()
}

/// Other output may come between a test's name and its status.
pub fn gradle(log: &str) -> Statuses {
    let mut statuses = Statuses::default();
    let mut waiting = None;
    for line in log.split('\n').map(str::trim) {
        if let Some(found) = regex!(r"^([^>].+)\s+(PASSED|FAILED)$").captures(line) {
            statuses.set(&found[1], &found[2]);
            waiting = None;
        } else if regex!(r"^[^>]\S*\s+>\s+\S+$").is_match(line) {
            waiting = Some(line);
        } else if let Some(test) = waiting.take_if(|_| [PASSED, FAILED].contains(&line)) {
            statuses.set(test, line);
        }
    }
    statuses
}

pub fn doctest(log: &str) -> Statuses {
    fn below<'a>(node: Node<'a, 'a>, tag: &'a str) -> impl Iterator<Item = Node<'a, 'a>> {
        node.descendants().filter(move |inner| inner.has_tag_name(tag))
    }
    let xml = regex!("(?s)<doctest.*?</doctest>").find(log).map(|xml| xml.as_str());
    let document = xml.filter(|xml| is_shallow(xml)).and_then(|xml| Document::parse(xml).ok());
    let mut statuses = Statuses::default();
    for case in document.iter().flat_map(|document| below(document.root(), "TestCase")) {
        for part in below(case, "SubCase") {
            let names = [case, part].map(|node| node.attribute("name").unwrap_or("None"));
            let holds = below(part, "Expression").all(|it| it.attribute("success") == Some("true"));
            statuses.set(&names.join(" > "), if holds { PASSED } else { FAILED });
        }
    }
    statuses
}

fn is_shallow(xml: &str) -> bool {
    // Comments and processing instructions could hide closing tags, and doctest writes none.
    if xml.contains("<!") || xml.contains("<?") {
        return false;
    }
    let mut depth = 0usize;
    for tag in regex!(r#"<[^!?](?:[^>"']|"[^"]*"|'[^']*')*>"#).find_iter(xml) {
        if tag.as_str().starts_with("</") {
            depth = depth.saturating_sub(1);
        } else if !tag.as_str().ends_with("/>") {
            depth += 1;
        }
        if depth > MAX_XML_DEPTH {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deeply_nested_xml_gives_no_results() {
        let (open, close) = ("<a>".repeat(200_000), "</a>".repeat(200_000));
        assert!(doctest(&format!("<doctest>{open}{close}</doctest>")).is_empty());
    }
}
