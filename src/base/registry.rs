//! Maps the names in a config to what they stand for.

use super::typed::{self, Invalid};

#[derive(Clone)]
pub struct Registry<Entry> {
    noun: &'static str,
    entries: Vec<(&'static str, Entry)>,
}

impl<Entry> Registry<Entry> {
    /// `noun` is what an error calls an entry.
    pub fn new(noun: &'static str) -> Self {
        let entries = Vec::new();
        Self { noun, entries }
    }

    /// Adds an entry, in place of any other of that name.
    pub fn with(mut self, name: &'static str, entry: Entry) -> Self {
        self.entries.retain(|(taken, _)| *taken != name);
        self.entries.push((name, entry));
        self
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.entries.iter().map(|(name, _)| *name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &Entry)> {
        self.entries.iter().map(|(name, entry)| (*name, entry))
    }

    pub fn find(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|(known, _)| *known == name).map(|(_, entry)| entry)
    }

    /// Like `find`, with an error that suggests the nearest name.
    pub fn get(&self, name: &str) -> Result<&Entry, Invalid> {
        self.find(name).ok_or_else(|| {
            let advice = typed::suggest(name, self.names());
            Invalid::new("", format!("there is no {} `{name}`; {advice}", self.noun))
        })
    }
}
