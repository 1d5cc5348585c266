//! Layers that are broken or hostile. Each must leave the store empty.

use super::fixture::{Image, Layer, random_bytes, sha256, zstd};
use super::{empty_project, import, in_mount_namespace, small_image, store_paths};
use tar::EntryType;

#[track_caller]
fn assert_refused(image: &Image, message: &str) {
    let project = empty_project();
    assert_has!(import(&project, image, "bad:1").exits(2).stderr, "layer 1 of 1", message);
    for dir in ["names/*", "layers/*", "objects/*", "hashes/*", "tmp/*"] {
        assert!(store_paths(&project, dir).is_empty(), "{dir}");
    }
}

#[track_caller]
fn assert_layer_refused(layer: Layer, message: &str) {
    assert_refused(&Image::compressed(&[layer], zstd), message);
}

#[test]
fn a_blob_with_the_wrong_digest_is_refused() {
    let mut image = small_image("content");
    image.layers[0].0 = sha256(b"other");
    assert_refused(&image, "the blob has the digest");
}

#[test]
fn content_with_the_wrong_digest_is_refused() {
    let mut image = small_image("content");
    image.layers = small_image("other").layers;
    assert_refused(&image, "the layer's content has the digest");
}

#[test]
fn a_truncated_archive_is_refused() {
    let mut layer = Layer::default().file("file", [1; 2000]);
    layer.0.truncate(1024);
    assert_layer_refused(layer, "ends in the middle of the file");
}

#[test]
fn a_path_that_leaves_the_root_is_refused() {
    assert_layer_refused(Layer::default().file("a/../../escaped", ""), "leaves the root");
}

#[test]
fn a_hard_link_cannot_reach_a_file_of_the_host() {
    let link = |target| Layer::default().symlink("etc", "/etc").link("a", EntryType::Link, target);
    assert_layer_refused(link("../../../../../../../../etc/passwd"), "leaves the root");
    let layer = Layer::default().symlink("host", "/etc").link("a", EntryType::Link, "host/passwd");
    assert_layer_refused(layer, "is not a file of the image");
}

#[test]
fn a_symbolic_link_leads_only_to_the_images_own_files() {
    let project = empty_project();
    project.write("outside/kept", "");
    let outside = project.path("outside").display().to_string();
    let links = Layer::default()
        .symlink("absolute", &outside)
        .symlink("relative", &format!("{}{outside}", "../".repeat(12)));
    let writes = links.clone().file("absolute/a", "").file("relative/.wh.kept", "");
    let image = Image::new(&[writes, Layer::default().file("relative/b", "")]);
    import(&project, &image, "links:1").exits(0);

    let names = project.path("outside").read_dir().unwrap().map(|it| it.unwrap().file_name());
    assert_eq!(names.collect::<Vec<_>>(), ["kept"]);
    assert_eq!(store_paths(&project, &format!("layers/*/fs{outside}/[ab]")).len(), 2);
}

#[test]
fn a_loop_of_links_is_refused() {
    let layer = Layer::default().symlink("a", "a").file("a/file", "");
    assert_layer_refused(layer, "too many components or symbolic links");
}

#[test]
fn a_huge_file_is_refused_before_it_is_written() {
    let plain = Layer::default().file_with("huge", b"", |header| header.set_size(1 << 40));
    assert_layer_refused(plain, "larger than 100 GB");
    let sparse = Layer::default().pax(&[("GNU.sparse.size", b"9000000000000000000")]);
    assert_layer_refused(sparse.file("huge", ""), "larger than 100 GB");
}

#[test]
fn a_huge_header_is_refused() {
    let layer = Layer::default().pax(&[("comment", &vec![b'x'; 5 << 20])]).file("file", "");
    assert_layer_refused(layer, "a header is larger than 4 MB");
}

#[test]
fn too_many_implied_directories_are_refused() {
    let add = |layer: Layer, number| {
        layer.pax(&[("path", format!("{number}{}", "/d".repeat(250)).as_bytes())]).file("f", "")
    };
    assert_layer_refused((0..2100).fold(Layer::default(), add), "more than 500000 directories");
}

#[test]
fn a_name_in_an_error_cannot_control_the_terminal() {
    let ran =
        import(&empty_project(), &Image::new(&[Layer::default().file("../\x1b[2J\n", "")]), "a:1");
    assert_eq!(ran.exits(2).stderr.matches(['\x1b', '\n']).count(), 1);
}

#[test]
fn a_full_disk_is_explained_and_the_store_still_works() {
    let project = empty_project();
    let large = Image::compressed(&[Layer::default().file("file", random_bytes(3 << 20))], zstd);
    large.write_layout(&project.path("large"), "large:1");
    small_image(&"x".repeat(1 << 20)).write_layout(&project.path("small"), "small:1");
    let script = "mkdir store && mount -t tmpfs -o size=2m tmpfs store &&
        ! unirun images import large && unirun images import small && unirun images list";
    let ran = in_mount_namespace(&project, script).exits(0);
    assert_has!(ran.stderr, "is full", "`unirun images prune`", "UNIRUN_IMAGE_STORE");
    assert_has!(ran.stdout, "small:1", "1 image,");
}
