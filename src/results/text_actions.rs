//! `artifacts/actions.jsonl`: what an agent did for replies that hold their actions as text. The
//! trace does not show those as tool calls, so the trajectory takes them from here.

use super::layout::{ARTIFACTS, step_dir};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

const FILE_NAME: &str = "actions.jsonl";

#[derive(Serialize, Deserialize)]
pub struct TextActions {
    /// The reply's number, from 1.
    turn: u32,
    /// The reply without its actions.
    pub message: String,
    /// Each action's name and arguments.
    pub calls: Vec<(String, Value)>,
    /// The one result of all the calls.
    pub observation: String,
}

impl TextActions {
    pub fn new(turn: u32, message: String, observation: &str) -> Self {
        Self { turn, message, calls: Vec::new(), observation: observation.into() }
    }
}

pub struct ActionLog(File);

impl ActionLog {
    pub fn create(artifacts: &Path) -> io::Result<Self> {
        File::create(artifacts.join(FILE_NAME)).map(Self)
    }

    pub fn append(&mut self, actions: &TextActions) -> io::Result<()> {
        self.0.write_all((serde_json::to_string(actions)? + "\n").as_bytes())
    }
}

/// The actions of an episode by their turn. A damaged line is skipped.
pub(super) fn read(episode: &Path) -> io::Result<HashMap<u32, TextActions>> {
    let artifacts = episode.join(ARTIFACTS);
    let steps = (0..).map(|index| artifacts.join(step_dir(index))).take_while(|dir| dir.exists());
    let mut bytes = Vec::new();
    for dir in steps.chain([artifacts.clone()]) {
        match fs::read(dir.join(FILE_NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            more => bytes.extend(more?),
        }
    }
    let lines = bytes.split(|&byte| byte == b'\n');
    let all = lines.filter_map(|line| serde_json::from_slice::<TextActions>(line).ok());
    Ok(all.map(|actions| (actions.turn, actions)).collect())
}
