//! What both pages are made of: a head, data elements, compressed packs and one script.
//!
//! Once a page is large, further packs go into scripts beside it, the only kind of file that a
//! `file:` page may load.

use crate::base::digest;
use crate::base::files::write_atomic_with;
use crate::report::format::escape_markup;
use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

/// The space in the page for each kind of pack, which keeps it small enough to email.
const MAX_INLINE_BYTES: [usize; 2] = [10 << 20, 5 << 20];

const HEADER: &str = include_str!("shared/header.html");
const STYLE: &str = include_str!("shared/style.css");
const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("shared/dom.js"),
    include_str!("shared/data.js"),
    include_str!("shared/cells.js"),
    include_str!("shared/choices.js"),
    include_str!("shared/sections.js"),
    include_str!("shared/files.js"),
    include_str!("shared/viewer.js"),
);

/// What one page adds to the shared parts.
pub struct Template {
    pub body: &'static str,
    pub style: &'static str,
    pub script: &'static str,
}

#[derive(Clone, Copy)]
pub enum PackKind {
    Views,
    Attachments,
}

pub struct Document<'a> {
    page: &'a mut BufWriter<File>,
    /// For each kind of pack.
    inline_bytes_left: [usize; 2],
    inline_packs: usize,
    side_dir: &'a Path,
    side_files: HashSet<PathBuf>,
}

/// Encodes bytes as gzip and base64.
pub fn pack(bytes: &[u8]) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(2));
    let compressed = encoder.write_all(bytes).and_then(|()| encoder.finish());
    BASE64_STANDARD.encode(compressed.expect("writing to memory can't fail"))
}

/// The start of a page. Its content security policy allows only the page's own style and script,
/// and the scripts and images that this script loads from disk or makes in memory.
fn head(title: &str, style: &str, script: &str) -> String {
    let [style_hash, script_hash] =
        [style, script].map(|it| BASE64_STANDARD.encode(Sha256::digest(it)));
    let policy = format!(
        "default-src 'none'; base-uri 'none'; form-action 'none'; img-src blob:; \
         style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}' 'strict-dynamic'"
    );
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{policy}\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{} · unirun</title>\n<style>{style}</style>\n{HEADER}",
        escape_markup(title)
    )
}

impl Document<'_> {
    /// Embeds JSON in a script element, escaping `<` so that no text can close it.
    pub fn add_data(&mut self, class: &str, value: &Value) -> io::Result<()> {
        let json = value.to_string().replace('<', "\\u003c");
        writeln!(self.page, "<script type=\"application/json\" class=\"{class}\">{json}</script>")
    }

    /// Gives the packs that follow one of `parts` equal parts of the space in the page.
    pub fn allot_inline_space(&mut self, parts: usize) {
        self.inline_bytes_left = MAX_INLINE_BYTES.map(|bytes| bytes / parts);
    }

    /// Returns where the pack is: its number in the page, or a directory and a file beside it.
    pub fn add_pack(&mut self, kind: PackKind, pack: &str) -> io::Result<Value> {
        let left = &mut self.inline_bytes_left[kind as usize];
        *left = left.saturating_sub(pack.len());
        if *left > 0 {
            self.inline_packs += 1;
            let number = self.inline_packs;
            writeln!(
                self.page,
                "<script type=\"text/plain\" id=\"pack-{number}\">{pack}</script>"
            )?;
            return Ok(number.into());
        }
        // Name the file by its digest, so that an open page never loads a newer run's data.
        let name = format!("{}.js", digest(pack));
        let path = self.side_dir.join(&name);
        fs::create_dir_all(self.side_dir)?;
        fs::write(&path, format!("document.currentScript.packed = '{pack}';\n"))?;
        self.side_files.insert(path);
        Ok(json!([self.side_dir.file_name().unwrap_or_default().to_string_lossy(), name]))
    }
}

/// Writes the page `NAME.html` and, if that is large, the directory `NAME-episodes`.
pub fn write(
    path: &Path,
    title: &str,
    template: &Template,
    fill: impl FnOnce(&mut Document) -> Result<()>,
) -> Result<()> {
    let mut side_name = path.file_stem().unwrap_or_default().to_owned();
    side_name.push("-episodes");
    let side_dir = path.with_file_name(side_name);
    let style = [STYLE, template.style].concat();
    let script = [SCRIPT, template.script].concat();
    let side_files = write_atomic_with(path, |page| {
        write!(page, "{}{}", head(title, &style, &script), template.body)?;
        let mut document = Document {
            page,
            inline_bytes_left: MAX_INLINE_BYTES,
            inline_packs: 0,
            side_dir: &side_dir,
            side_files: HashSet::new(),
        };
        fill(&mut document).map_err(io::Error::other)?;
        writeln!(document.page, "<script>{script}</script>\n</html>")?;
        Ok(document.side_files)
    })?;

    if side_dir.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        for entry in fs::read_dir(&side_dir)? {
            let path = entry?.path();
            if path.extension().is_some_and(|it| it == "js") && !side_files.contains(&path) {
                fs::remove_file(path)?;
            }
        }
    }
    Ok(())
}
