//! Reads the manual's pages, and the commands in them.

use std::fmt;
use std::path::{Path, PathBuf};

const WORKFLOW: &str = ".github/workflows/smoke.yml";

pub struct Page {
    pub path: PathBuf,
    pub text: String,
}

pub struct Command {
    page: PathBuf,
    pub words: Vec<String>,
    /// What follows `# Needs`.
    pub needs: Option<String>,
}

impl fmt::Display for Command {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.page.display(), self.words.join(" "))
    }
}

impl Command {
    /// The arguments, if this command runs unirun.
    pub fn arguments(&self) -> Option<&[String]> {
        let start = self.words.iter().position(|word| !word.contains('='))?;
        match &self.words[start..] {
            [program, arguments @ ..] if program == "unirun" => Some(arguments),
            _ => None,
        }
    }
}

pub fn all() -> Vec<Page> {
    let docs = glob::glob("docs/*.md").unwrap().map(Result::unwrap);
    let paths = docs.chain(["README.md", WORKFLOW].map(PathBuf::from));
    paths.map(|path| Page { text: std::fs::read_to_string(&path).unwrap(), path }).collect()
}

impl Page {
    pub fn blocks(&self, language: &str) -> Vec<&str> {
        let fenced = self.text.split("```").skip(1).step_by(2);
        fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
    }

    pub fn commands(&self) -> Vec<Command> {
        let scripts: Vec<String> = if self.path == Path::new(WORKFLOW) {
            workflow_scripts(&self.text)
        } else {
            ["sh", "bash"]
                .iter()
                .flat_map(|language| self.blocks(language))
                .map(From::from)
                .collect()
        };
        scripts.iter().flat_map(|script| commands_in(script, &self.path)).collect()
    }
}

fn workflow_scripts(text: &str) -> Vec<String> {
    let workflow = unirun::internals::parse_yaml(text).unwrap();
    let steps = workflow["jobs"]["smoke"]["steps"].as_array().unwrap();
    let fill = |script: &str| {
        let config = workflow["env"]["CONFIG"].as_str().unwrap();
        script.replace("$CONFIG", config).replace("$BASE_URL", "URL").replace("$MODEL", "NAME")
    };
    steps.iter().filter_map(|step| step["run"].as_str()).map(fill).collect()
}

/// Splits a script into commands. Supports only the shell syntax that the manual uses: quotes,
/// comments, `\`, and operators surrounded by spaces.
pub fn commands_in(script: &str, page: &Path) -> Vec<Command> {
    let is_operator = |word: &String| ["|", "||", "&", "&&", ";", ">", ">>"].contains(&&**word);
    let script = script.replace("\\\n", " ").replace("cargo run --release -- ", "unirun ");
    let mut commands = Vec::new();
    let mut block_needs = None;
    let mut line = String::new();
    for next in script.split_inclusive('\n') {
        line += next;
        // A quoted string may continue on the next line.
        let Some(words) = shlex::split(&line) else { continue };
        let needs = line.split_once("# Needs ").map(|(_, what)| what.trim().to_string());
        if words.is_empty() && needs.is_some() {
            block_needs = needs.clone();
        }
        commands.extend(words.split(is_operator).map(|words| Command {
            page: page.into(),
            words: words.into(),
            needs: needs.clone().or(block_needs.clone()),
        }));
        line.clear();
    }
    assert_eq!(line, "", "{}: a quote is not closed", page.display());
    commands
}

/// Parses arguments with the real CLI parser. Shell variables are replaced with 1.
pub fn parse(arguments: &[String]) -> Result<clap::ArgMatches, clap::Error> {
    let variable = regex::Regex::new(r"\$\{?\w+\}?").unwrap();
    let arguments = arguments.iter().map(|word| variable.replace_all(word, "1").into_owned());
    unirun::internals::command().no_binary_name(true).try_get_matches_from(arguments)
}
