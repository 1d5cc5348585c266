//! Parses image references, such as `registry:5000/name:tag`.

/// The key under which `docker login` stores the credentials for Docker Hub.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";

/// Checks that a reference is not empty, and is safe to use in a URL or a Dockerfile.
pub fn is_valid_reference(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
    !name.is_empty() && !name.contains("..") && name.chars().all(is_allowed)
}

/// Splits a reference into its name and its tag or digest, which keeps the leading `:` or `@`.
pub fn split_tag(image: &str) -> (&str, &str) {
    let last_part = image.rfind('/').map_or(0, |slash| slash + 1);
    image.split_at(image[last_part..].find([':', '@']).map_or(image.len(), |at| last_part + at))
}

/// The registry of an image, in the form that `docker login` uses as a key.
pub fn registry_of(image: &str) -> &str {
    match image.split_once('/') {
        Some(("docker.io" | "index.docker.io", _)) => DOCKER_HUB,
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => host,
        _ => DOCKER_HUB,
    }
}

/// The one spelling of a reference: `debian:latest` for `docker.io/library/debian`.
pub fn canonical_name(image: &str) -> String {
    let (name, tag) = split_tag(image);
    let on_hub = ["docker.io/", "index.docker.io/"].iter().find_map(|hub| name.strip_prefix(hub));
    let name = on_hub.filter(|name| registry_of(name) == DOCKER_HUB).unwrap_or(name);
    let name = name.strip_prefix("library/").filter(|name| !name.contains('/')).unwrap_or(name);
    // A tag next to a digest has no effect.
    let tag = tag.find('@').map_or(tag, |at| &tag[at..]);
    format!("{name}{}", if tag.is_empty() { ":latest" } else { tag })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_image_have_the_same_canonical_name() {
        for image in ["debian", "debian:latest", "library/debian", "docker.io/library/debian"] {
            assert_eq!(canonical_name(image), "debian:latest");
        }
        assert_eq!(
            canonical_name("host:5000/library/a:1@sha256:00"),
            "host:5000/library/a@sha256:00"
        );
    }

    #[test]
    fn the_default_registry_is_docker_hub() {
        for image in ["debian:12", "swebench/a.b:1", "docker.io/library/debian"] {
            assert_eq!(registry_of(image), DOCKER_HUB);
        }
    }

    #[test]
    fn a_leading_host_name_is_the_registry() {
        assert_eq!(registry_of("127.0.0.1:5000/a/b:1"), "127.0.0.1:5000");
        assert_eq!(registry_of("localhost/a"), "localhost");
    }
}
