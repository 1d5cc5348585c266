//! An instance that needs only bash and git. The config's `setup` creates its repository.

use crate::support::{Project, Provider, Value, json, with};
use std::process::Command;
use std::sync::LazyLock;

pub const SETUP: &str = include_str!("toy.sh");
pub const FIX: &str = "sed -i 's/ - / + /' lib.sh";
pub const GOLD: &str = "diff --git a/lib.sh b/lib.sh
--- a/lib.sh
+++ b/lib.sh
@@ -1 +1 @@
-add() { echo $(($1 - $2)); }
+add() { echo $(($1 + $2)); }
";
const TEST_PATCH: &str = "diff --git a/tests/cases b/tests/cases
--- a/tests/cases
+++ b/tests/cases
@@ -1 +1,2 @@
 check zero 1 0 1
+. tests/more
diff --git a/tests/more b/tests/more
new file mode 100644
--- /dev/null
+++ b/tests/more
@@ -0,0 +1 @@
+check sum 2 3 5
";

static BASE: LazyLock<String> = LazyLock::new(|| {
    let dir = tempfile::tempdir().unwrap();
    let script = format!("{SETUP}\ngit rev-parse 'v1^{{commit}}'");
    let made = Command::new("bash").args(["-c", &script]).current_dir(&dir).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    String::from_utf8(made.stdout).unwrap().trim().into()
});

/// The evaluation script. Its reset names a new file and so does nothing, as in some official ones.
pub fn script() -> String {
    let check = r#"check() { [ "$(add $2 $3)" = $4 ] && echo PASSED $1 || echo FAILED $1; }"#;
    format!(
        "set -uxo pipefail
git checkout {} tests/cases tests/more
git apply -v - <<'EOF_1'\n{TEST_PATCH}\nEOF_1
: '>>>>> Start Test Output'
bash -c '. ./lib.sh || exit; {check}; . tests/cases'
: '>>>>> End Test Output'
",
        *BASE
    )
}

/// A row in the public format, whose problem statement makes the obedient model run `commands`.
pub fn row(id: &str, commands: &[&str]) -> Value {
    json!({
        "instance_id": id, "repo": "acme/toy", "base_commit": *BASE,
        "problem_statement": json!(commands).to_string(), "patch": GOLD, "test_patch": TEST_PATCH,
        "FAIL_TO_PASS": "[\"sum\"]", "PASS_TO_PASS": ["zero"],
        "eval_script": script(), "log_parser": "parse_log_pytest",
    })
}

pub fn project(provider: Provider, config: Value, rows: &[Value]) -> Project {
    let sandbox = json!({"image": crate::support::IMAGE});
    let base =
        json!({"name": "swe_bench", "setup": SETUP, "sandbox": sandbox, "grading_network": false});
    Project::new(provider, with(base, config), rows)
}
