//! The `code` family: a program, from the reply or from a file, is run on hidden cases.

mod cases;
mod checker;
mod driver;
mod family;
mod judging;
mod language;
mod pickle;
mod problem;
mod task;

pub(super) use family::CodeConfig;
pub(crate) use problem::slim_row;
