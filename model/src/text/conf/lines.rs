//! From files to lines of `Key=Value` pairs: comments, continuations, quotes and `Include`.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::finding::{Finding, Place};
use super::key::is_secret;
use crate::text::pairs;

pub type ReadFile<'a> = &'a dyn Fn(&Path) -> io::Result<Vec<u8>>;

/// It has at least one pair.
pub(super) struct Line {
    pub place: Place,
    pub pairs: Vec<(String, String)>,
}

const MAX_INCLUDE_DEPTH: usize = 16;
const TEMPLATE_MARKS: [&str; 6] = ["{{", "{%", "<%", "${", "REPLACE_IT", "CHANGEME"];

pub(super) struct Lexer<'a> {
    read_file: ReadFile<'a>,
    /// The chain of includes that leads to the file being read.
    open: Vec<Arc<Path>>,
    /// For `%c` in an `Include`.
    cluster_name: String,
    pub lines: Vec<Line>,
    pub faults: Vec<Finding>,
}

impl Line {
    pub fn starts_with(&self, key: &str) -> bool {
        self.pairs[0].0.eq_ignore_ascii_case(key)
    }
}

impl Lexer<'_> {
    pub fn new(read_file: ReadFile<'_>) -> Lexer<'_> {
        Lexer { read_file, open: Vec::new(), cluster_name: String::new(), lines: Vec::new(), faults: Vec::new() }
    }

    pub fn read(&mut self, path: &Path) -> io::Result<()> {
        let bytes = (self.read_file)(path)?;
        if bytes.contains(&0) {
            return Err(io::Error::other("it is binary or UTF-16; save it as UTF-8 text"));
        }
        let file: Arc<Path> = path.into();
        self.open.push(file.clone());
        for (line, text) in logical_lines(&String::from_utf8_lossy(&bytes)) {
            let place = Place { file: file.clone(), line };
            if let Err(why) = self.take(&place, &text) {
                self.faults.push(place.refuses("", why));
            }
        }
        self.open.pop();
        Ok(())
    }

    fn take(&mut self, place: &Place, text: &str) -> Result<(), String> {
        if let Some((word, name)) = text.split_once(char::is_whitespace)
            && word.eq_ignore_ascii_case("include")
        {
            return self.include(place, name.trim().trim_matches('"'));
        }
        let line = Line { place: place.clone(), pairs: split_pairs(text)? };
        if line.starts_with("ClusterName") {
            self.cluster_name = line.pairs[0].1.to_lowercase();
        }
        self.lines.push(line);
        Ok(())
    }

    fn include(&mut self, place: &Place, name: &str) -> Result<(), String> {
        let path = place.file.with_file_name(name.replace("%c", &self.cluster_name));
        if self.open.len() >= MAX_INCLUDE_DEPTH || self.open.iter().any(|open| **open == *path) {
            return Err(format!("Include {name:?} leads in a circle"));
        }
        self.read(&path).map_err(|error| format!("cannot include {path:?}: {error}"))
    }
}

/// Lines without their comments, joined where they end in a backslash, each with the number of its first part.
pub fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut continued = false;
    for (number, raw) in crate::text::saved_lines(text) {
        let comment = raw.match_indices('#').find(|(at, _)| !raw[..*at].ends_with('\\'));
        let code = raw[..comment.map_or(raw.len(), |(at, _)| at)].trim_end().replace("\\#", "#");
        let part = code.strip_suffix('\\').unwrap_or(&code);
        match lines.last_mut() {
            Some((_, line)) if continued && line.ends_with(',') => line.push_str(part.trim_start()),
            Some((_, line)) if continued => line.push_str(part),
            _ => lines.push((number, part.into())),
        }
        continued = code.ends_with('\\');
    }
    lines
        .into_iter()
        .map(|(number, line)| (number, line.trim().to_owned()))
        .filter(|(_, line)| !line.is_empty())
        .collect()
}

/// The value of a password is dropped unread, with the rest of its line.
fn split_pairs(line: &str) -> Result<Vec<(String, String)>, String> {
    let first_key = line.split(|c: char| !c.is_alphanumeric()).next().unwrap_or(line);
    if is_secret(first_key) {
        return Ok(vec![(first_key.into(), String::new())]);
    }
    if let Some(mark) = TEMPLATE_MARKS.iter().find(|mark| line.contains(**mark)) {
        return Err(format!("{mark:?} looks like an unfilled template; render the file first"));
    }
    let mut all = Vec::new();
    for pair in pairs::parse_line(&line.replace(['“', '”'], "\"")).map_err(|error| error.0)? {
        let value = pair.assigned().map_err(|error| format!("{error}; put a value that has blanks in quotes"))?;
        all.push((pair.key.clone(), value.into()));
        if is_secret(&pair.key) {
            break;
        }
    }
    Ok(all)
}
