//! What the providers that fetch their own images have in common.

mod metadata;
mod options;
mod prefetcher;
mod resolved;

pub use metadata::ImageMetadata;
pub use options::{ImageOptions, Platform};
pub use prefetcher::{ImageSource, Prefetcher};
pub use resolved::ResolvedImages;
