//! What became of each key of a configuration file.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// A line of a file. Line 0 stands for the file as a whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub file: Arc<Path>,
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub place: Place,
    /// Empty for a fault of the line as a whole.
    pub key: String,
    pub verdict: Verdict,
}

/// The reasons never hold the value of a key that Berth does not use, because it may be a password.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Used,
    NotNeeded(&'static str),
    /// The cluster runs without it.
    Unsupported(String),
    /// The cluster runs without it. The reason may suggest a spelling.
    Unknown(String),
    /// The cluster does not start.
    Refused(String),
}

impl Place {
    pub(super) fn refuses(&self, key: &str, why: impl Into<String>) -> Finding {
        self.finds(key, Verdict::Refused(why.into()))
    }

    pub(super) fn finds(&self, key: &str, verdict: Verdict) -> Finding {
        Finding { place: self.clone(), key: key.into(), verdict }
    }
}

impl Verdict {
    pub fn reason(&self) -> Option<&str> {
        match self {
            Verdict::Used => None,
            Verdict::NotNeeded(why) => Some(why),
            Verdict::Unsupported(why) | Verdict::Unknown(why) | Verdict::Refused(why) => Some(why),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => write!(f, "{}", self.file.display()),
            line => write!(f, "{}:{line}", self.file.display()),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.place)?;
        if !self.key.is_empty() {
            write!(f, "{}: ", self.key.escape_debug())?;
        }
        f.write_str(self.verdict.reason().unwrap_or("used"))
    }
}
