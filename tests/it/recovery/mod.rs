//! A run loses nothing and leaks nothing, whatever fails.

mod released;
