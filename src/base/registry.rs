//! Maps the names in a config to their implementations.

use super::typed::{self, Invalid};

#[derive(Clone)]
pub struct Registry<Entry> {
    noun: &'static str,
    entries: Vec<(&'static str, Entry)>,
}

impl<Entry> Registry<Entry> {
    /// Creates an empty registry. Error messages call an entry a `noun`.
    pub fn new(noun: &'static str) -> Self {
        Self { noun, entries: Vec::new() }
    }

    /// Adds an entry, replacing any of the same name.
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
