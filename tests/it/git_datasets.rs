//! Datasets by git URL, and by name in a registry. Every repository is a local one.

use crate::support::project::read_json;
use crate::support::*;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

/// A project with a git repository in `repo`, whose first commit has the task `tasks/a`.
struct Repo(Project);

impl Repo {
    fn new() -> Self {
        let repo = Self(Project::local(&[]));
        repo.add_task("tasks/a");
        repo.git(&["init", "--initial-branch=main"]);
        repo.commit();
        repo
    }

    fn add_task(&self, dir: &str) {
        self.0.write(&format!("repo/{dir}/prompt.md"), json!(["echo 42 > answer"]).to_string());
        self.0.write(&format!("repo/{dir}/grader/grade.sh"), GRADER);
    }

    fn git(&self, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=a", "-c", "user.email=a@example.com"]).args(arguments);
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(self.0.path("repo"));
        self.0.ran(git.output().unwrap()).exits(0).stdout.trim().into()
    }

    fn commit(&self) -> String {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--allow-empty", "--message=change"]);
        self.git(&["rev-parse", "HEAD"])
    }

    fn url(&self, suffix: &str) -> String {
        format!("file://{}{suffix}", self.0.path("repo").display())
    }

    fn unirun(&self, mut command: Command) -> RunOutput {
        command.env("XDG_CACHE_HOME", self.0.path("cache"));
        command.env("GIT_CONFIG_GLOBAL", self.0.path("gitconfig"));
        self.0.ran(command.output().unwrap())
    }

    fn run(&self, arguments: &[&str]) -> RunOutput {
        self.unirun(self.0.run_command(Some(&Model::obedient()), arguments))
    }

    fn inspect(&self, dataset: &str, more: &[&str]) -> RunOutput {
        let own = ["inspect-dataset", "--config", "config.yaml", "--json", "--dataset", dataset];
        self.unirun(self.0.command(&[&own, more].concat()))
    }

    fn task_count(&self, suffix: &str) -> Value {
        self.inspect(&self.url(suffix), &[]).exits(0).json()["valid"].take()
    }

    fn refusal(&self, suffix: &str) -> String {
        self.inspect(&self.url(suffix), &[]).exits(2).stderr
    }

    fn write_registry(&self, file: &str, tasks: Value) {
        let script = json!([{"type": "uv-script", "kwargs": {"script_path": "metric.py"}}]);
        let other = json!({"name": "set", "version": "2.0", "tasks": "not read"});
        let wanted = json!({"name": "set", "version": "1.0", "tasks": tasks, "metrics": script});
        self.0.write(file, json!([other, wanted]).to_string());
    }
}

fn task_ids(ran: &RunOutput) -> Value {
    ran.results().iter().map(|result| result["task_id"].clone()).collect()
}

#[test]
fn a_run_records_its_commit_and_can_be_regraded_without_the_repository() {
    let repo = Repo::new();
    let pinned = repo.url(&format!("@{}", repo.commit()));
    let ran = repo.run(&["--dataset", &format!("git+{}", repo.url("@main"))]).exits(0);
    assert_eq!((task_ids(&ran), ran.rewards()), (json!(["a"]), vec![Some(1.0)]));
    assert_eq!(read_json(&ran.out.join("run.json"))["dataset_commits"], json!([pinned]));

    fs::remove_dir_all(repo.0.path("repo")).unwrap();
    repo.unirun(repo.0.command(&["regrade", "out", "--out", "second"])).exits(0);
}

#[test]
fn a_branch_moves_and_a_tag_or_commit_does_not() {
    let repo = Repo::new();
    let first = repo.commit();
    repo.git(&["tag", "--annotate", "--message=tag", "release/1"]);
    assert_eq!(repo.task_count("@main"), 1);
    repo.add_task("tasks/b");
    let second = repo.commit();
    repo.add_task("tasks/c");
    repo.commit();
    let refs = ["", "@main", "@release/1", &format!("@{first}"), &format!("@{second}")];
    assert_eq!(refs.map(|it| repo.task_count(it)), [3, 3, 1, 1, 2]);
}

#[test]
fn the_cache_serves_a_commit_silently_and_a_branch_with_a_warning() {
    let repo = Repo::new();
    let commit = repo.commit();
    repo.task_count("@main");
    fs::remove_dir_all(repo.0.path("repo")).unwrap();
    let stderr = |suffix: &str| repo.inspect(&repo.url(suffix), &[]).exits(0).stderr;
    assert_has!(stderr("@main"), "the cached commit is used", commit);
    assert!(!stderr(&format!("@{commit}")).contains("cached"));
}

#[test]
fn a_path_names_a_directory_a_task_or_a_file() {
    let repo = Repo::new();
    repo.add_task("more/b");
    repo.add_task("more/c");
    repo.0.write("repo/rows.jsonl", task("row", json!([])).to_string());
    repo.commit();
    let paths = ["#more", "#more/c", "@main#rows.jsonl", "#."];
    assert_eq!(paths.map(|it| repo.task_count(it)), [2, 1, 1, 3]);
}

#[test]
fn concurrent_commands_share_the_cache() {
    let repo = Repo::new();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(repo.task_count(""), 1));
        }
    });
}

#[test]
fn a_bad_ref_or_path_is_rejected() {
    let repo = Repo::new();
    for (suffix, message) in [
        ("@missing", "name a branch, a tag or a full commit id"),
        ("@--all", "is not a branch"),
        ("@main:other", "is not a branch"),
        ("#missing", "can't read `missing`"),
        ("#../repo", "must be relative"),
        ("#/tasks", "must be relative"),
    ] {
        assert_has!(repo.refusal(suffix), message);
    }
}

#[test]
fn a_link_that_would_be_followed_out_of_the_checkout_is_rejected() {
    for (link, target) in [("tasks/b", ""), ("tasks/a/task.yaml", "config.yaml")] {
        let repo = Repo::new();
        symlink(repo.0.path(target), repo.0.path(&format!("repo/{link}"))).unwrap();
        repo.commit();
        for suffix in [String::new(), format!("#{link}")] {
            assert_has!(repo.refusal(&suffix), link, "leads out of the repository");
        }
    }
}

#[test]
fn a_link_in_a_workspace_is_kept_as_a_link() {
    let repo = Repo::new();
    repo.0.write("repo/tasks/a/workspace/file", "");
    symlink("/bin/sh", repo.0.path("repo/tasks/a/workspace/shell")).unwrap();
    repo.commit();
    let shown = repo.inspect(&repo.url(""), &["--show", "a"]).exits(0).json();
    assert_eq!(shown["symlinks.shell"]["value"], "/bin/sh");
}

#[test]
fn no_hook_filter_or_submodule_runs_and_files_are_as_committed() {
    let repo = Repo::new();
    let (script, marker) = (repo.0.path("hooks/script"), repo.0.path("ran"));
    let hooks = ["script", "post-checkout", "post-index-change", "reference-transaction"];
    for name in hooks.map(|name| format!("hooks/{name}")) {
        repo.0.write(&name, format!("#!/bin/sh\ntouch {}", marker.display()));
        fs::set_permissions(repo.0.path(&name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let settings = format!(
        "[core]\nhooksPath = {}\nautocrlf = true\n[filter \"mark\"]\nsmudge = {}\n\
         [submodule]\nrecurse = true\n",
        repo.0.path("hooks").display(),
        script.display()
    );
    repo.0.write("gitconfig", settings);
    repo.0.write("repo/.gitattributes", "* filter=mark ident eol=crlf");
    repo.0.write("repo/tasks/a/workspace/file", "$Id$\n");
    repo.git(&["-c", "protocol.file.allow=always", "submodule", "add", &repo.url(""), "module"]);
    repo.commit();

    let ran = repo.inspect(&repo.url(""), &["--show", "a"]).exits(0);
    assert_eq!(ran.json()["files.file"]["value"], "$Id$\n");
    assert_has!(ran.stderr, "has submodules, which are left empty");
    let fetched = repo.0.path("cache/unirun/datasets/git/*/*/repo/module/*");
    assert_eq!(glob::glob(fetched.to_str().unwrap()).unwrap().count(), 0);
    assert!(!marker.exists());
}

#[test]
fn a_task_with_a_file_in_lfs_is_rejected() {
    let repo = Repo::new();
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n";
    repo.0.write("repo/tasks/a/workspace/data.bin", pointer);
    repo.commit();
    assert_has!(repo.refusal(""), "`tasks/a/workspace/data.bin` is stored in Git LFS");
}

#[test]
fn a_stored_run_cannot_name_a_repository() {
    let repo = Repo::new();
    repo.run(&["--dataset", "repo/tasks"]).exits(0);
    let manifest = with(read_json(&repo.0.path("out/run.json")), json!({"dataset": repo.url("")}));
    repo.0.write("out/run.json", manifest.to_string());
    repo.unirun(repo.0.command(&["report", "out", "--by", "topic"])).exits(2);
    repo.unirun(repo.0.command(&["regrade", "out", "--out", "second"])).exits(2);
    assert!(!repo.0.path("cache/unirun/datasets").exists());
}

#[test]
fn a_registry_pins_each_task_to_its_commit_under_its_name() {
    let repo = Repo::new();
    let first = repo.commit();
    repo.0.write("repo/tasks/a/prompt.md", json!(["echo 41 > answer"]).to_string());
    repo.commit();
    let tasks = json!([
        {"name": "old", "path": "tasks/a", "git_url": repo.url(""), "git_commit_id": first},
        {"name": "new", "path": "tasks/a", "git_url": repo.url(""), "git_commit_id": null},
    ]);
    repo.write_registry("registry.json", tasks);
    let ran = repo.run(&["--dataset", "set@1.0", "--registry", "registry.json"]).exits(0);
    assert_eq!(
        (task_ids(&ran), ran.rewards()),
        (json!(["new", "old"]), vec![Some(0.5), Some(1.0)])
    );
    assert_has!(ran.stderr, "`metrics` are not computed");
}

#[test]
fn a_config_may_name_a_registry_in_a_repository_with_harbor_tasks() {
    let repo = Repo::new();
    let toml = "[environment]\ndocker_image = 'a:1'";
    for (name, text) in [("task.toml", toml), ("instruction.md", "Do it."), ("tests/test.sh", "")] {
        repo.0.write(&format!("repo/harbor/{name}"), text);
    }
    repo.write_registry("repo/registry.json", json!([{"name": "named", "path": "harbor"}]));
    repo.commit();
    let run = json!({"dataset": "set@1.0", "registry": repo.url("@main")});
    repo.0.write("configs/set.yaml", json!({"name": "harbor", "run": run}).to_string());
    let show = ["inspect-dataset", "--config", "configs/set.yaml", "--show", "named"];
    assert_has!(repo.unirun(repo.0.command(&show)).exits(0).stdout, "Do it.");
}

#[test]
fn an_unknown_name_or_version_says_what_there_is() {
    let repo = Repo::new();
    repo.write_registry("registry.json", json!([]));
    for (dataset, message) in [
        ("set@3", r#"only "2.0", "1.0""#),
        ("sets@1.0", "did you mean `set`?"),
        ("set@2.0", "`[0].tasks`"),
        ("set@1.0", "the dataset has no tasks"),
    ] {
        assert_has!(
            repo.inspect(dataset, &["--registry", "registry.json"]).exits(2).stderr,
            message
        );
    }
    assert_has!(repo.inspect("set@1.0", &[]).exits(2).stderr, "give --registry");
}

#[test]
fn a_bad_entry_of_a_registry_is_rejected() {
    let repo = Repo::new();
    let valid = json!({"name": "a", "path": "tasks/a", "git_url": repo.url("")});
    for (change, message) in [
        (json!({}), "is listed twice"),
        (json!({"name": "../b"}), "must be a plain directory name"),
        (json!({"path": "../tasks/a"}), "must be relative"),
        (json!({"path": "tasks"}), "is not a task directory"),
        (json!({"git_url": "--version"}), "`git_url` must be a URL"),
        (json!({"git_commit_id": "--all"}), "is not a branch"),
    ] {
        repo.write_registry("registry.json", json!([valid, with(valid.clone(), change)]));
        let ran = repo.inspect("set@1.0", &["--registry", "registry.json"]).exits(2);
        assert_has!(ran.stderr, "the registry registry.json", message);
    }
}
