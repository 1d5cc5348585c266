//! Dockerfile builds on `native`.

mod behavior;
mod fidelity;

use crate::support::*;

pub const BASE: &str = "unirun-test:busybox";

/// A project that builds `image/Dockerfile`. On `native` its store holds `BASE`.
fn project_on(provider: &str, sandbox: Value, rows: &[Value]) -> Project {
    let own = json!({
        "provider": provider, "image": null, "dockerfile": "image/Dockerfile", "read_only": false,
        "build_network": false,
    });
    let project = Project::new(Provider::Docker, json!({"sandbox": with(own, sandbox)}), rows);
    project.write("image/Dockerfile", format!("FROM {BASE}"));
    if provider == "native" {
        import_base(&project);
    }
    project
}

pub fn import_base(project: &Project) {
    providers::docker(&["save", "-o", project.path("base.tar").to_str().unwrap(), BASE]);
    project.unirun(&["images", "import", "base.tar"]).exits(0);
}

fn run(project: &Project, arguments: &[&str]) -> RunOutput {
    let _ = std::fs::remove_dir_all(project.path("out"));
    project.run(arguments)
}

/// The store's records of the images whose names contain `part`.
fn stored(project: &Project, part: &str) -> Vec<Value> {
    let paths = glob::glob(project.image_store.join("*/names/*").to_str().unwrap()).unwrap();
    let records = paths.map(|path| project::read_json(&path.unwrap()));
    records.filter(|record| record["name"].as_str().unwrap().contains(part)).collect()
}
