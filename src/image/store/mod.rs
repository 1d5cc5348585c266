//! The image store of the `native` provider: unpacked layers, which overlayfs stacks.

mod identity;

pub use identity::Identity;
