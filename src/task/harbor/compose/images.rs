//! Finds each service's image, or the Dockerfile that builds it.

use super::directory::Directory;
use super::keys;
use super::tables::{BuildTable, ServiceTable};
use super::{Reader, key_of};
use crate::base::text;
use crate::base::typed::Invalid;
use crate::image::{Dockerfile, is_valid_reference};
use crate::task::harbor::environment::ImageSource;
use serde_json::{Value, json};

/// The value of `MAIN_IMAGE_NAME`.
pub const MAIN_IMAGE: &str = "unirun-main";

impl Reader<'_> {
    /// One image for each service. `prebuilt` is the task's `docker_image`, unless `force_build`
    /// overrides it.
    pub(super) fn images(
        &mut self,
        services: &[(String, ServiceTable)],
        prebuilt: Option<&str>,
    ) -> Vec<ImageSource> {
        let mut built = Vec::new();
        for (index, (name, table)) in services.iter().enumerate() {
            // Harbor's own file, which the task's is merged over, builds main from the directory.
            let has_default = index == 0
                && prebuilt.is_none()
                && !table.resets_build
                && self.dir.file("Dockerfile").is_some();
            let build = table.build.clone().or(has_default.then(|| json!({})));
            built.push(build.and_then(|build| self.build(&key_of(name, "build"), build)));
        }
        let own_image = services[0].1.image.as_deref().filter(|it| !["", MAIN_IMAGE].contains(it));
        let main = match (own_image, prebuilt, &built[0]) {
            (_, Some(image), _) if own_image.is_none_or(|own| own == image) => named(image),
            (_, _, Some(dockerfile)) => ImageSource::Built(dockerfile.clone()),
            (Some(image), ..) => named(image),
            _ => ImageSource::Unnamed(Default::default()),
        };
        let mut images = vec![main];
        for (index, (name, table)) in services.iter().enumerate().skip(1) {
            // A service may name the image that another one builds.
            let same_image =
                |other: &usize| table.image.is_some() && services[*other].1.image == table.image;
            let mut builders = std::iter::once(index).chain((0..services.len()).filter(same_image));
            images.push(
                match (builders.find_map(|it| built[it].as_ref()), table.image.as_deref()) {
                    (Some(dockerfile), _) => ImageSource::Built(dockerfile.clone()),
                    (None, Some(MAIN_IMAGE)) => images[0].clone(),
                    (None, Some(image)) => named(image),
                    (None, None) => {
                        if table.build.is_none() {
                            self.errors
                                .add(&key_of(name, "image"), "a service needs `image` or `build`");
                        }
                        ImageSource::Unnamed(Default::default())
                    }
                },
            );
        }
        for ((name, _), image) in services.iter().zip(&images) {
            if let ImageSource::Prebuilt(image, _) = image
                && !is_valid_reference(image)
            {
                let problem =
                    format!("{:?} is not a valid image reference", text::excerpt(image, 200));
                self.errors.add(&key_of(name, "image"), problem);
            }
        }
        images
    }

    fn build(&mut self, key: &str, written: Value) -> Option<Dockerfile> {
        let mut written = if written.is_string() { json!({"context": written}) } else { written };
        if let Some(build) = written.as_object_mut() {
            build.retain(|key, value| key != "network" || value != "default");
        }
        let table: BuildTable = self.errors.read(key, written, &keys::BUILD);
        let arguments = self.with_values(&table.args);
        self.errors.keep(key, dockerfile(self.dir, &table, &arguments))
    }
}

fn named(image: &str) -> ImageSource {
    ImageSource::Prebuilt(image.into(), Default::default())
}

fn dockerfile(
    dir: Directory<'_>,
    table: &BuildTable,
    arguments: &[(String, String)],
) -> Result<Dockerfile, Invalid> {
    let context = table.context.as_deref().unwrap_or(".");
    if context.contains("://") || context.starts_with("git@") {
        return Err(Invalid::new("context", "a build context must be a directory of the task"));
    }
    let resolved = dir.resolve(context).map_err(|it| it.under("context"))?;
    let name = table.dockerfile.as_deref().unwrap_or("Dockerfile");
    let path = if name.starts_with('/') || resolved.is_empty() {
        name.into()
    } else {
        format!("{resolved}/{name}")
    };
    let text = match &table.dockerfile_inline {
        Some(text) => text.clone(),
        None => {
            let text = dir.text(&path).and_then(|text| text.ok_or_else(|| dir.missing(&path)));
            text.map_err(|it| it.under("dockerfile"))?
        }
    };
    let mut files = dir.below(&resolved);
    // An ignore file that is named after a Dockerfile applies to that one only.
    files.remove("Dockerfile.dockerignore");
    if let Some(rules) =
        dir.resolve(&format!("{path}.dockerignore")).ok().and_then(|it| dir.file(&it))
    {
        files.insert("Dockerfile.dockerignore".into(), rules.clone());
    }
    Dockerfile::with_options(&text, &files, arguments, table.target.as_deref())
        .map_err(|error| Invalid::new("", format!("{}/{path}: {error:#}", dir.name)))
}
