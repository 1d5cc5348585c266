//! Getting started: `init`, `doctor`, `schema`, `completions`, `--hold` and the manual.

pub mod doctor;
mod hold;
mod init;
mod manual;
mod pages;
mod schema;
