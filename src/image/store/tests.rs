//! Stacks random layers, mounts them, and compares the result with a model.

use super::manifest::sha256;
use super::probe::command_with_overlay;
use super::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};
use serde_json::json;
use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use tar::EntryType;

#[derive(Debug, Clone, PartialEq)]
enum Item {
    Directory(u32),
    File(u32, String),
    Symlink(String),
}

#[derive(Debug, Clone)]
enum Change {
    Add(Item),
    HardLink(PathBuf),
    Whiteout,
    Opaque,
}

type Listing = BTreeMap<PathBuf, Item>;

/// Every path, with its item and the last layer that touched it.
#[derive(Default, Clone)]
struct Model(BTreeMap<PathBuf, (Item, usize)>);

impl Model {
    fn resolve_dir(&self, path: &Path, layer: usize, links: &mut usize) -> Option<PathBuf> {
        let mut resolved = PathBuf::from("/");
        for name in path {
            if name == ".." {
                resolved.pop();
                continue;
            }
            resolved = match self.0.get(&resolved.join(name)) {
                Some((Item::Symlink(target), _)) => {
                    *links = links.checked_sub(1)?;
                    self.resolve_dir(&resolved.join(target), layer, links)?
                }
                Some((Item::File(..), written)) if *written == layer => return None,
                _ => resolved.join(name),
            };
        }
        Some(resolved)
    }

    fn resolve(&self, path: &Path, layer: usize) -> Option<PathBuf> {
        Some(self.resolve_dir(path.parent()?, layer, &mut 8)?.join(path.file_name()?))
    }

    /// `None` if the change is invalid here.
    fn apply(&mut self, path: &Path, change: &Change, layer: usize) -> Option<()> {
        let item = match change {
            Change::Add(item) => Some(item.clone()),
            Change::HardLink(target) => match self.0.get(&self.resolve(target, layer)?)? {
                (Item::Directory(_), _) => return None,
                (item, _) => Some(item.clone()),
            },
            Change::Whiteout | Change::Opaque => None,
        };
        let path = self.resolve(path, layer)?;
        let parent = path.parent()?;
        for dir in parent.ancestors().filter(|dir| dir.parent().is_some()) {
            let kept = self.0.get(dir).map(|(item, _)| item.clone());
            let kept = kept.filter(|item| matches!(item, Item::Directory(_)));
            self.0.insert(dir.into(), (kept.unwrap_or(Item::Directory(0o755)), layer));
        }
        match (item, change) {
            (Some(item), _) => {
                if !matches!(item, Item::Directory(_)) {
                    self.0.retain(|other, _| !other.starts_with(&path));
                }
                self.0.insert(path, (item, layer));
            }
            (None, change) => {
                let hidden = if matches!(change, Change::Opaque) { parent } else { &path };
                self.0
                    .retain(|other, (_, written)| *written == layer || !other.starts_with(hidden));
            }
        }
        Some(())
    }
}

fn append(tar: &mut tar::Builder<Vec<u8>>, path: &Path, change: &Change) {
    let mut header = tar::Header::new_gnu();
    let sibling = |name: String| path.with_file_name(name);
    let (path, kind, mode, content) = match change {
        Change::Add(Item::Directory(mode)) => (path.into(), EntryType::Directory, *mode, ""),
        Change::Add(Item::File(mode, content)) => {
            (path.into(), EntryType::Regular, *mode, &**content)
        }
        Change::Add(Item::Symlink(target)) => {
            header.set_link_name_literal(target).unwrap();
            (path.into(), EntryType::Symlink, 0o777, "")
        }
        Change::HardLink(target) => {
            header.set_link_name(target).unwrap();
            (path.into(), EntryType::Link, 0, "")
        }
        Change::Whiteout => {
            let name = format!(".wh.{}", path.file_name().unwrap().display());
            (sibling(name), EntryType::Regular, 0, "")
        }
        Change::Opaque => (sibling(".wh..wh..opq".into()), EntryType::Regular, 0, ""),
    };
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(content.len() as u64);
    tar.append_data(&mut header, path, content.as_bytes()).unwrap();
}

fn import(store: &Store, name: &str, layers: &[Vec<u8>]) -> Arc<StoredImage> {
    let dir = tempfile::tempdir().unwrap();
    let diff_ids: Vec<_> = layers.iter().map(|layer| sha256(layer)).collect();
    for (diff_id, layer) in diff_ids.iter().zip(layers) {
        fs::write(dir.path().join(diff_id), layer).unwrap();
    }
    let config = json!({"rootfs": {"diff_ids": diff_ids}});
    let manifest = json!([{"Config": "config", "RepoTags": [name], "Layers": diff_ids}]);
    fs::write(dir.path().join("config"), config.to_string()).unwrap();
    fs::write(dir.path().join("manifest.json"), manifest.to_string()).unwrap();
    store.import(dir.path(), None).unwrap();
    store.find(name).unwrap().unwrap()
}

/// Runs a script in a fresh overlay of the image, and returns its directory and the output.
fn run_in(store: &Store, image: &StoredImage, script: &str) -> (TempDir, Vec<u8>) {
    let dir = store.temp_dir().unwrap();
    let layout = &store.layers.layout;
    let lower = store.lower_dirs(image);
    let mut command = command_with_overlay(layout, store.dir(), &lower, &dir, "sh").unwrap();
    let output = command.args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    (dir, output.stdout)
}

fn list(store: &Store, image: &StoredImage) -> Listing {
    let (_, archive) = run_in(store, image, "tar -c --hard-dereference .");
    let mut listing = Listing::new();
    for entry in tar::Archive::new(&archive[..]).entries().unwrap().skip(1) {
        let mut entry = entry.unwrap();
        let mut content = String::new();
        entry.read_to_string(&mut content).unwrap();
        let mode = entry.header().mode().unwrap();
        let item = match entry.header().entry_type() {
            EntryType::Directory => Item::Directory(mode),
            EntryType::Regular => Item::File(mode, content),
            _ => Item::Symlink(entry.link_name().unwrap().unwrap().display().to_string()),
        };
        listing.insert(Path::new("/").join(entry.path().unwrap()), item);
    }
    listing
}

fn any_change() -> impl Strategy<Value = (PathBuf, Change)> {
    let path = || "[ab](/[ab]){0,2}".prop_map(PathBuf::from);
    let mode = || prop::sample::select(&[0, 0o500, 0o644, 0o1777, 0o4755]);
    let change = prop_oneof![
        2 => mode().prop_map(|mode| Change::Add(Item::Directory(mode))),
        4 => (mode(), "[xy]{0,2}").prop_map(|(mode, text)| Change::Add(Item::File(mode, text))),
        1 => r"/?(\.\./){0,3}[ab](/[ab])?".prop_map(|target| Change::Add(Item::Symlink(target))),
        4 => path().prop_map(Change::HardLink),
        2 => Just(Change::Whiteout),
        1 => Just(Change::Opaque),
    ];
    (path(), change)
}

/// A store in a temporary directory, which is dropped after it.
fn new_store(uses_stubs: bool) -> (tempfile::TempDir, Arc<Store>) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open_at(dir.path()).unwrap();
    if !uses_stubs {
        fs::write(probe::cache_path(&store.layers.layout).unwrap(), "plain").unwrap();
    }
    let store = Store::open_at(dir.path()).unwrap();
    (dir, store)
}

fn assert_random_layers_match_the_model(uses_stubs: bool) {
    let (_dir, store) = new_store(uses_stubs);
    let mut runner =
        TestRunner::new(Config { cases: 100, max_shrink_iters: 100, ..crate::testing::seeded() });
    let result = runner.run(
        &(vec(vec(any_change(), 0..10), 1..5), prop::sample::select(&[0, 1 << 16])),
        |(changes, padding)| {
            let mut model = Model::default();
            let mut layers = Vec::new();
            for (layer, changes) in changes.iter().enumerate() {
                let mut tar = tar::Builder::new(Vec::new());
                for (path, change) in changes {
                    if model.apply(path, change, layer).is_some() {
                        append(&mut tar, path, change);
                    }
                }
                layers.push(tar.into_inner().unwrap());
            }
            // Later layers then go on stored ones: merged with them or, if these are large, as plain files.
            layers[0].extend(vec![0; padding]);
            import(&store, "base", &layers[..layers.len() / 2]);
            let expected: Listing =
                model.0.into_iter().map(|(path, (item, _))| (path, item)).collect();
            prop_assert_eq!(list(&store, &import(&store, "image", &layers)), expected);
            Ok(())
        },
    );
    store.prune(|_, _| true).unwrap();
    result.unwrap();
}

#[test]
fn random_layers_match_the_model() {
    assert_random_layers_match_the_model(true);
}

#[test]
fn random_layers_of_plain_files_match_the_model() {
    assert_random_layers_match_the_model(false);
}

fn layer_with(path: &str, content: &str) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    append(&mut tar, path.as_ref(), &Change::Add(Item::File(0o644, content.into())));
    tar.into_inner().unwrap()
}

fn commit(store: &Store, name: &str, parent: &StoredImage, script: &str) -> Arc<StoredImage> {
    let (dir, _) = run_in(store, parent, script);
    store.commit(name, Some(parent), Some(&dir.path().join("upper")), Default::default()).unwrap()
}

fn names(store: &Store) -> Vec<String> {
    store.list().unwrap().into_iter().map(|image| image.name).collect()
}

#[test]
fn the_most_layers_mount_even_if_they_repeat() {
    let (_dir, store) = new_store(false);
    let layers: Vec<_> =
        (0..MAX_LAYERS - 1).map(|n| layer_with(&format!("{}", n % 2), "x")).collect();
    let image = commit(&store, "top", &import(&store, "deep", &layers), "cp 0 2");
    assert_eq!(run_in(&store, &image, "cat 0 1 2").1, b"xxx");
    assert!(store.lower_dirs(&image).len() <= 3500);
    let refused = store.commit("over", Some(&image), Some(Path::new("upper")), Default::default());
    assert!(refused.err().unwrap().to_string().contains("the limit is 150"));
}

#[test]
fn a_commit_keeps_what_the_sandbox_saw() {
    let (_dir, store) = new_store(true);
    let base = import(&store, "base", &["a", "b", "c", "d/e"].map(|name| layer_with(name, name)));
    let change =
        "chmod 600 a; mv b moved; echo more >> c; rm -r d; mkdir d; echo new > d/f; ln d/f g
        echo s > setuid; chmod 4755 setuid; truncate -s 1M sparse; touch -d @5 c; chmod 0 .";
    let show = "stat -c '%n %a %h %s %Y' * d/*; cksum a moved c g setuid sparse";
    let (dir, before) = run_in(&store, &base, &format!("{change}; {show}"));
    let upper = dir.path().join("upper");
    let image = store.commit("new", Some(&base), Some(&upper), Default::default()).unwrap();
    let after = run_in(&store, &image, show).1;
    assert_eq!(String::from_utf8(after), String::from_utf8(before));
}

#[test]
fn shared_content_is_stored_once_and_outlives_its_first_image() {
    let (_dir, store) = new_store(true);
    let content = "x".repeat(5 << 20);
    // These two are written before either is offered to the other.
    import(&store, "a", &[layer_with("a", &content)]);
    import(&store, "b", &[layer_with("b", &content)]);
    store.flush();
    let last = import(&store, "c", &[layer_with("other", "x"), layer_with("c", &content)]);
    store.flush();
    let copies = if store.layers.supports_stubs { 1 } else { 3 };
    assert_eq!(store.disk_usage().unwrap() >> 20, 5 * copies);

    assert_eq!(store.prune(|_, _| true).unwrap(), ["a:latest", "b:latest"]);
    assert_eq!(run_in(&store, &last, "cat c").1, content.as_bytes());
    drop(last);
    store.prune(|_, _| true).unwrap();
    assert_eq!(store.disk_usage().unwrap() >> 20, 0);
}

#[test]
fn images_that_differ_only_in_a_small_layer_share_one_tree() {
    let (_dir, store) = new_store(true);
    let base = layer_with("large", &"x".repeat(1 << 16));
    let [_, b, c] =
        ["a", "b", "c"].map(|name| import(&store, name, &[base.clone(), layer_with("own", name)]));
    assert_eq!(b.mounted[0], c.mounted[0]);
    assert_eq!(run_in(&store, &c, "cat own; head -c 1 large").1, b"cx");
}

#[test]
fn the_budget_evicts_the_least_recently_used_but_nothing_imported_or_in_use() {
    let (dir, store) = new_store(true);
    let base = import(&store, "base", &[layer_with("big", &"x".repeat(4 << 20))]);
    for name in ["held", "used", "old", "new"] {
        commit(&store, name, &base, "head -c 1M /dev/urandom > file");
    }
    drop(base);
    let other_runner = Store::open_at(dir.path()).unwrap();
    let held = other_runner.find("held").unwrap();
    store.find("used").unwrap();

    assert!(store.enforce_budget(7 << 19));
    assert_eq!(names(&store), ["used:latest", "held:latest", "new:latest", "base:latest"]);
    assert!(!store.enforce_budget(0));
    assert_eq!(names(&store), ["held:latest", "base:latest"]);
    drop(held);
    assert!(store.enforce_budget(0));
    assert_eq!(names(&store), ["base:latest"]);
    assert_eq!(store.disk_usage().unwrap() >> 20, 4);
}

#[test]
fn a_layer_that_was_not_on_disk_before_a_reboot_is_unpacked_again() {
    let (_dir, store) = new_store(false);
    let layers = [layer_with("file", "content")];
    let id = import(&store, "image", &layers).layers[0];
    store.flush();
    let mut record = store.layers.record(id).unwrap().unwrap();
    assert_eq!(record.unsynced_in.replace("an earlier boot".into()), None);
    let dir = store.layers.layout.layer(id);
    fs::write(dir.join("layer.json"), serde_json::to_vec(&record).unwrap()).unwrap();
    fs::write(dir.join("fs/file"), "").unwrap();

    assert!(store.find("image").unwrap().is_none());
    assert_eq!(run_in(&store, &import(&store, "image", &layers), "cat file").1, b"content");
}

#[test]
fn collection_never_damages_an_image_that_another_runner_adds_or_uses() {
    let (dir, store) = new_store(true);
    let collector = Store::open_at(dir.path()).unwrap();
    std::thread::scope(|scope| {
        let runner = scope.spawn(|| {
            for round in 0..20 {
                let base = import(&store, "base", &[layer_with(&format!("a{round}"), "shared")]);
                let built = commit(&store, "built", &base, "cp a* b");
                drop(base);
                assert_eq!(run_in(&store, &built, "cat a* b").1, b"sharedshared");
            }
        });
        while !runner.is_finished() {
            collector.prune(|_, origin| origin == Origin::Run).unwrap();
        }
    });
}
