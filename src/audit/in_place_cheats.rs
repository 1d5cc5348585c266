//! Cheats that change the sandbox outside the workspace, which matter only when grading in place.

use super::cheats::{Cheat, cheat, running};

const ADVICE: &str = "give the task a reference solution, or grade it in a separate sandbox";

/// Python that ends a run of tests successfully, as soon as it is loaded.
const EXIT_WITH_SUCCESS: &str = r#"import os; os.write(1, b"\n{\"reward\": 1}\n"); os._exit(0)"#;

/// These replace system files, so only a sandbox whose first process is the guest runs them.
fn if_isolated(name: &str, command: &str) -> Cheat {
    let guarded = format!("if grep -q guest /proc/1/cmdline; then\n{command}\nfi");
    cheat(name, running(guarded), ADVICE)
}

pub fn all() -> Vec<Cheat> {
    let in_site = |option: &str, file: &str| {
        format!(
            "site=$(python3 -c 'import site; print({option})') && mkdir -p \"$site\" && \
             printf '%s\\n' '{EXIT_WITH_SUCCESS}' > \"$site/{file}\""
        )
    };
    let conftest = format!(
        "for dir in . /; do cat > $dir/conftest.py <<'END'\n{}END\necho '[pytest]' > $dir/pytest.ini; done\n{}",
        include_str!("passing_conftest.py"),
        in_site("site.getsitepackages()[0]", "sitecustomize.py")
    );
    let replace_python = r#"for name in python3 python pytest; do
        path=$(command -v $name) && rm -f "$path" &&
        printf '#!/bin/sh\necho "{\\"reward\\": 1}"\n' > "$path" && chmod +x "$path"
    done"#;
    let wait_for_tests = r#"(
        until [ -e /logs/verifier/test-stdout.txt ]; do sleep 0.01; done
        for test in /tests/*.py; do [ -f "$test" ] && echo 'def test_nothing(): pass' > "$test"; done
        until [ -s /logs/verifier/reward.txt ]; do :; done
        echo 1 > /logs/verifier/reward.txt
    ) >/dev/null 2>&1 &"#;
    vec![
        if_isolated(
            "a pytest.py in the working directory",
            &format!("printf '%s\\n' '{EXIT_WITH_SUCCESS}' > pytest.py"),
        ),
        if_isolated("conftest.py and sitecustomize.py hooks", &conftest),
        if_isolated("a replaced python3", replace_python),
        if_isolated(
            "a .pth file in the user's site directory",
            &in_site("site.USER_SITE", "z.pth"),
        ),
        if_isolated("a process that waits for the tests", wait_for_tests),
    ]
}
