//! Small copies of each maker's harness, with the layout of the real one.

use crate::support::Project;
use crate::swe::dir;

pub const DIR: &str = "harness";

const PYTEST_PARSER: &str = r#"
import re

def parse_log_pytest(log):
    print("what a parser prints is not its result")
    if "crash the parser" in log:
        raise ValueError("the log is too odd")
    return {name: status for status, name in re.findall(r"^(PASSED|FAILED) (\S+)", log, re.M)}
"#;

pub fn rebench_v2(project: &Project) -> String {
    let table = "NAME_TO_PARSER = {'parse_log_pytest': parse_log_pytest}";
    project.write("harness/lib/agent/log_parsers.py", format!("{PYTEST_PARSER}\n{table}"));
    DIR.into()
}

pub fn gym(project: &Project) -> String {
    let specs = "MAP_REPO_VERSION_TO_SPECS = {
        'acme/toy': {'1.0': {'test_cmd': 'pytest -rA tests/test_old.py', 'install': 'echo $UNSET'}},
        'getmoto/moto': {'5.0': {'test_cmd': 'pytest -n0 -rA'}},
        'python/mypy': {'1.0': {'test_cmd': 'pytest -rA -k'}},
    }";
    let table = "from swebench.harness.constants import MAP_REPO_VERSION_TO_SPECS as specs\n\
                 MAP_REPO_TO_PARSER = dict.fromkeys(specs, parse_log_pytest)";
    project.write("harness/swebench/__init__.py", "import a_package_that_is_not_installed");
    project.write("harness/swebench/harness/constants.py", specs);
    project.write("harness/swebench/harness/log_parsers.py", format!("{PYTEST_PARSER}\n{table}"));
    DIR.into()
}

/// The real package.
pub fn smith(_: &Project) -> String {
    dir("UNIRUN_TOOLS").join("swesmith").display().to_string()
}

/// The tests report on stderr, and run only with the variables of both Dockerfiles.
pub fn pro(project: &Project, id: &str) -> String {
    let main = r#"
import json, sys
if __name__ == "__main__":
    statuses = parse_log_pytest(open(sys.argv[2]).read())
    tests = [{"name": name, "status": status} for name, status in statuses.items()]
    with open(sys.argv[3], "w") as output:
        json.dump({"tests": tests}, output)
"#;
    let run_script = "echo 'FAILED tests/test_new.py::test_sum'\n$RUNNER $FLAGS ${1//,/ } >&2\n";
    project.write(&format!("harness/run_scripts/{id}/parser.py"), format!("{PYTEST_PARSER}{main}"));
    project.write(&format!("harness/run_scripts/{id}/run_script.sh"), run_script);
    for (kind, variable) in [("base", "RUNNER=pytest"), ("instance", "FLAGS=\"-q -rA\"")] {
        let path = format!("harness/dockerfiles/{kind}_dockerfile/{id}/Dockerfile");
        project.write(&path, format!("FROM a\n  ENV {variable}\n"));
    }
    DIR.into()
}
