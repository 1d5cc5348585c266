//! How the twelve repositories of SWE-bench are installed and tested, for rows that don't say.

use super::script::Commands;
use crate::base::typed::{self, Invalid};

const PIP: &str = "python -m pip install";
const PYTEST: &str = "pytest -rA";
const DJANGO: &str = "./tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1";
const SYMPY: &str =
    "PYTHONWARNINGS='ignore::UserWarning,ignore::SyntaxWarning' bin/test -C --verbose";
const SCIKIT: &str = "-v --no-use-pep517 --no-build-isolation -e .";
const DJANGO_2_LOCALE: &str = "export LANG=en_US.UTF-8
export LC_ALL=en_US.UTF-8
export PYTHONIOENCODING=utf8
export LANGUAGE=en_US:en";
const DJANGO_3_LOCALE: &str = "sed -i '/en_US.UTF-8/s/^# //g' /etc/locale.gen && locale-gen
export LANG=en_US.UTF-8
export LANGUAGE=en_US:en
export LC_ALL=en_US.UTF-8";

/// Each repository's name, parser, pip arguments and test command.
const REPOS: [(&str, &str, &str, &str); 12] = [
    ("astropy/astropy", "parse_log_pytest_v2", "-e .[test] --verbose", PYTEST),
    ("django/django", "parse_log_django", "-e .", DJANGO),
    ("matplotlib/matplotlib", "parse_log_matplotlib", "-e .", PYTEST),
    ("mwaskom/seaborn", "parse_log_seaborn", "-e .[dev]", "pytest --no-header -rA"),
    ("pallets/flask", "parse_log_pytest", "-e .", PYTEST),
    ("psf/requests", "parse_log_pytest_options", ".", PYTEST),
    ("pydata/xarray", "parse_log_pytest", "-e .", PYTEST),
    ("pylint-dev/pylint", "parse_log_pytest_options", "-e .", PYTEST),
    ("pytest-dev/pytest", "parse_log_pytest", "-e .", PYTEST),
    ("scikit-learn/scikit-learn", "parse_log_pytest_v2", SCIKIT, PYTEST),
    ("sphinx-doc/sphinx", "parse_log_pytest_v2", "-e .[test]", "tox --current-env -epy39 -v --"),
    ("sympy/sympy", "parse_log_sympy", "-e .", SYMPY),
];

pub fn parser(repo: &str) -> Option<&'static str> {
    REPOS.iter().find(|(name, ..)| *name == repo).map(|(_, parser, ..)| *parser)
}

pub fn commands(repo: &str, version: Option<&str>) -> Result<Commands, Invalid> {
    let Some(&(_, _, pip, test)) = REPOS.iter().find(|(name, ..)| *name == repo) else {
        let advice = typed::suggest(repo, REPOS.map(|(name, ..)| name));
        let problem = format!("give the row an `eval_script`, or a known repository; {advice}");
        return Err(Invalid::new("repo", problem));
    };
    let number = version.and_then(|version| {
        let mut parts = version.trim_start_matches('v').split('.').map(str::parse::<u32>);
        parts.next()?.ok().zip(parts.next()?.ok())
    });
    let number =
        number.ok_or_else(|| Invalid::new("version", "expected a version such as \"4.2\""))?;

    let install = match (repo, number) {
        ("django/django", (..=2, _)) => "python setup.py install".into(),
        ("matplotlib/matplotlib", (..=2, _)) => {
            "python setup.py build; python setup.py install".into()
        }
        ("matplotlib/matplotlib", (3, 8..)) => format!(r#"{PIP} --no-build-isolation -e ".[dev]""#),
        ("mwaskom/seaborn", (0, ..=11)) => format!("{PIP} -e ."),
        _ => format!("{PIP} {pip}"),
    };
    let test = match (repo, number) {
        ("astropy/astropy", (..=1, _)) => "pytest -rA -vv -o console_output_style=classic --tb=no",
        ("django/django", (1, 9)) => "./tests/runtests.py --verbosity 2",
        _ => test,
    };
    let before = match (repo, number) {
        ("django/django", (1, 7..) | (2, _)) => DJANGO_2_LOCALE,
        ("django/django", (3, _)) => DJANGO_3_LOCALE,
        _ => "",
    };
    let before = before.lines().map(String::from).collect();
    Ok(Commands { before, install: vec![install], test: test.into(), arguments: None })
}
