//! Setting up.

mod hold;
