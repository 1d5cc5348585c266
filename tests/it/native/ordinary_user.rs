//! Episodes in an image for an account that is not root, with and without a range of uids.

use super::{ADMINISTER, SECOND_USER_SEEN, USE_SECOND_USER};
use crate::support::account::Account;
use crate::support::project::printed;
use crate::support::*;

/// A project whose own store has these images, imported by `account`.
fn project_of(account: Account, images: &[&str], rows: &[Value]) -> Project {
    let mut project = Project::new(Provider::NativeImage, json!({}), rows);
    project.image_store = project.path("image-store");
    let archive = project.path("images.tar").display().to_string();
    providers::docker(&[&["save", "--output", &archive], images].concat());
    std::fs::set_permissions(&archive, std::os::unix::fs::PermissionsExt::from_mode(0o644))
        .unwrap();
    account.unirun(&project, &["images", "import", &archive]).exits(0);
    project
}

fn run(account: Account, project: &Project, more: &[&str]) -> RunOutput {
    let model = Model::obedient();
    let run = ["run", "--config", "config.yaml", "--base-url", &model.url, "--model", "m"];
    account.unirun(project, &[&run[..], more].concat())
}

#[test]
#[ignore = "needs root and the test images"]
fn with_a_range_of_uids_an_image_has_real_users() {
    let steps = json!([format!("({ADMINISTER})"), USE_SECOND_USER, "echo 42 > answer"]);
    let as_worker = json!({"sandbox": {"image": "unirun-test:user"}});
    let rows =
        [task("root", steps), with(task("worker", json!(["id -un; echo 42 > answer"])), as_worker)];
    let project = project_of(Account::Subuid, &[IMAGE, "unirun-test:user"], &rows);
    let ran = run(Account::Subuid, &project, &["--out", "out"]).exits(0);
    assert_has!(ran.stderr, "identity: subuid");
    assert_eq!(ran.observations("root")[..2], [printed("hello"), printed(SECOND_USER_SEEN)]);
    assert_eq!(ran.observations("worker"), [printed("worker")]);
    assert_eq!(ran.rewards(), [Some(1.0); 2]);
    let left = glob::glob(&format!("{}/*/tmp/*/*", project.image_store.display())).unwrap();
    assert_eq!(left.count(), 0);
}

#[test]
#[ignore = "needs root and the test images"]
fn with_one_uid_packages_install_and_an_image_with_a_user_is_refused() {
    let rows = [task("t", json!([format!("({ADMINISTER})"), "echo 42 > answer"]))];
    let project = project_of(Account::SingleUid, &[IMAGE, "unirun-test:user"], &rows);
    let ran = run(Account::SingleUid, &project, &["--out", "out"]).exits(0);
    assert_has!(ran.stderr, "identity: single_uid");
    assert_eq!((&ran.observations("t")[0], ran.reward("t")), (&printed("hello"), Some(1.0)));

    let refused = run(Account::SingleUid, &project, &["--set", "sandbox.image=unirun-test:user"]);
    assert_has!(refused.exits(2).stderr, "\"worker\"", "only one uid", "/etc/subuid");
}
