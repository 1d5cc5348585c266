//! The image store of `native`, and `unirun images`.

mod bad_layers;
mod fixture;
mod identities;
mod pulls;

use crate::support::providers::docker;
use crate::support::*;
use fixture::{Image, Layer, gzip, zstd};
use std::path::PathBuf;

/// A project on `native` with an empty store of its own.
fn project_with(image: &str, commands: &[&str]) -> Project {
    let config = json!({"sandbox": {"image": image}});
    Project::new(Provider::Native, config, &[task("t", json!(commands))])
}

fn empty_project() -> Project {
    project_with("none", &[])
}

fn import(project: &Project, image: &Image, name: &str) -> RunOutput {
    image.write_layout(&project.path("layout"), name);
    project.unirun(&["images", "import", "layout"])
}

fn listing(project: &Project) -> Value {
    project.unirun(&["images", "list", "--json"]).exits(0).json()
}

fn stored_names(project: &Project) -> Vec<String> {
    let images = listing(project)["images"].take();
    let names = images.as_array().unwrap().iter().map(|image| image["name"].as_str().unwrap());
    let mut names: Vec<_> = names.map(String::from).collect();
    names.sort();
    names
}

fn store_paths(project: &Project, pattern: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/*/{pattern}", project.image_store.display());
    glob::glob(&pattern).unwrap().map(Result::unwrap).collect()
}

fn small_image(content: &str) -> Image {
    Image::new(&[Layer::default().file("file", content)])
}

#[test]
fn an_oci_archive_is_imported_with_any_compression() {
    let project = empty_project();
    for (name, compress) in [("a", gzip as fn(&[u8]) -> _), ("b", zstd), ("c", <[u8]>::to_vec)] {
        let image = Image::compressed(&[Layer::default().file("file", name)], compress);
        project.write("archive", compress(&image.oci_archive(&format!("{name}:1"))));
        project.unirun(&["images", "import", "archive"]).exits(0);
        assert_eq!(listing(&project)["images"][0]["id"], image.id());
    }
    assert_eq!(stored_names(&project), ["a:1", "b:1", "c:1"]);
}

#[test]
fn an_image_that_has_only_a_tag_is_named_after_its_file() {
    let project = empty_project();
    project.write("My App.tar", small_image("").oci_archive("v2"));
    let ran = project.unirun(&["images", "import", "My App.tar"]).exits(0);
    assert_eq!(ran.stdout, "Imported my-app:v2\n");
}

#[test]
fn a_saved_image_may_link_to_a_repeated_layer() {
    let layer = Layer::default().file("file", "content");
    let image = Image::new(&[layer.clone(), layer.clone()]);
    let names = ["docker.io/library/debian", "other:1"];
    let layers = ["1/layer.tar", "2/layer.tar"];
    let manifest = json!([{"Config": "config.json", "RepoTags": names, "Layers": layers}]);
    let archive = Layer::default()
        .file("1/layer.tar", layer.0)
        .symlink("2/layer.tar", "../1/layer.tar")
        .file("config.json", image.config.to_string())
        .file("manifest.json", manifest.to_string());
    let project = empty_project();
    project.write("saved.tar", archive.0);
    project.unirun(&["images", "import", "saved.tar", "debian"]).exits(0);
    assert_eq!(stored_names(&project), ["debian:latest"]);
}

#[test]
#[ignore = "needs Docker"]
fn an_image_from_docker_save_keeps_its_id() {
    let (project, name) = (empty_project(), "unirun-test:busybox");
    let path = project.path("saved.tar");
    docker(&["save", "--output", path.to_str().unwrap(), name]);
    let mut command = project.command(&["images", "import", "-"]);
    project.ran(command.stdin(std::fs::File::open(path).unwrap()).output().unwrap()).exits(0);
    let id = docker(&["image", "inspect", "--format", "{{.Id}}", name]);
    assert_eq!(listing(&project)["images"][0]["id"], id.trim());
}

#[test]
fn a_file_that_is_not_an_image_is_refused() {
    let project = empty_project();
    project.write("root.tar", Layer::default().file("bin/sh", "").0);
    project.write("text", "text\n".repeat(200));
    assert_has!(project.unirun(&["images", "import", "root.tar"]).exits(2).stderr, "`docker save`");
    assert_has!(project.unirun(&["images", "import", "text"]).exits(2).stderr, "not a tar archive");
}

#[test]
fn prune_removes_only_the_images_that_are_selected() {
    let project = empty_project();
    for (content, name) in [("replaced", "a:1"), ("a", "a:1"), ("b", "b:1"), ("c", "c:1")] {
        import(&project, &small_image(content), name).exits(0);
    }
    let prune = |arguments: &[&str]| project.unirun(&[&["images", "prune"], arguments].concat());
    assert_eq!(store_paths(&project, "layers/*/fs").len(), 4);
    prune(&[]).exits(0);
    assert_eq!(store_paths(&project, "layers/*/fs").len(), 3);
    prune(&["--cache"]).exits(0);
    assert_has!(prune(&["b:1", "d"]).exits(2).stderr, "no image d:latest");
    prune(&["b:1"]).exits(0);
    assert_eq!(stored_names(&project), ["a:1", "c:1"]);
    assert_has!(prune(&["--all"]).exits(0).stdout, "Removed 2 images");
    for dir in ["layers/*", "objects/*", "hashes/*/*", "tmp/*"] {
        assert_eq!(store_paths(&project, dir), [""; 0].map(PathBuf::from));
    }
}

#[test]
fn a_store_on_overlayfs_is_refused_with_the_variable_that_moves_it() {
    let project = empty_project();
    let mount = "mkdir l u w store && mount -t overlay o -o lowerdir=l,upperdir=u,workdir=w store";
    let ran = in_mount_namespace(&project, &format!("{mount} && unirun images list"));
    assert_has!(ran.exits(2).stderr, "UNIRUN_IMAGE_STORE", "can't hold overlayfs layers");
}

/// Runs a script that can mount a file system of its own on `store`.
fn in_mount_namespace(project: &Project, script: &str) -> RunOutput {
    let mut command = std::process::Command::new("unshare");
    let script = format!("unirun() {{ \"$0\" \"$@\"; }}; {script}");
    command.args(["-Urm", "sh", "-c", &script]).arg(providers::binary());
    command.current_dir(project.path("")).env("UNIRUN_IMAGE_STORE", project.path("store"));
    project.ran(command.output().unwrap())
}
