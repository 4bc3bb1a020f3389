//! JSON for a terminal.

use std::io::{self, Write};

use berth_model::text::printable;
use serde::Serialize;

/// Indented, on stdout.
pub fn print(value: &impl Serialize) -> io::Result<()> {
    let lines: String =
        serde_json::to_string_pretty(value)?.lines().map(|line| terminal_safe(line.into()) + "\n").collect();
    io::stdout().write_all(lines.as_bytes())
}

/// One line of JSON, which itself escapes only the control characters of ASCII.
pub fn terminal_safe(encoded: String) -> String {
    if printable(&encoded) == encoded {
        return encoded;
    }
    let escape = |c: char| Some(c.to_string()).filter(|c| printable(c) == *c).unwrap_or(format!("\\u{:04x}", c as u32));
    encoded.chars().map(escape).collect()
}
