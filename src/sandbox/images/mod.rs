//! What the providers that fetch their own images have in common.

mod metadata;
mod prefetcher;
mod resolved;

pub use metadata::ImageMetadata;
pub use prefetcher::{ImageSource, Prefetcher};
pub use resolved::ResolvedImages;
