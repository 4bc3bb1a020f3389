//! A file of host names or host lists, with `#` comments.

use std::fs;

use berth_model::text::{TextError, TextResult, hostlist, saved_lines};
use itertools::Itertools;

pub fn read(path: &str) -> TextResult<Vec<String>> {
    let text = fs::read_to_string(path).map_err(|error| TextError(format!("cannot read {path}: {error}")))?;
    parse(&text)
}

fn parse(text: &str) -> TextResult<Vec<String>> {
    hostlist::expand(&saved_lines(text).filter_map(|(_, line)| line.split('#').next()).join(","))
}

#[test]
fn comments_end_with_their_line_however_the_file_was_saved() {
    for end in ["\n", "\r\n", "\r"] {
        assert_eq!(parse(&["\u{feff}n1 # bad fan", "", "n[2-3]"].join(end)).unwrap(), ["n1", "n2", "n3"]);
    }
}
