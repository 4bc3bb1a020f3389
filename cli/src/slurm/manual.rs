//! Help texts, made from the option tables.

use std::fmt::Write;

use itertools::Itertools;

use super::Program;
use super::options::Spec;

/// The options that a command has, each with its names as they are typed.
fn entries(program: &Program) -> Vec<(Spec, Vec<String>)> {
    let specs = program.specs();
    let owns_letter = |spec: &Spec, letter| specs.iter().find(|first| first.letter() == Some(letter)) == Some(spec);
    let entry = |spec: &Spec| {
        let letter = spec.letter().filter(|&letter| owns_letter(spec, letter));
        let letter = letter.map(|letter| format!("-{}", char::from(letter)));
        (*spec, letter.into_iter().chain([format!("--{}", spec.long())]).collect())
    };
    specs.iter().unique_by(|spec| spec.long()).map(entry).collect()
}

pub fn help(program: &Program) -> String {
    let mut text =
        format!("{}\n\nUsage: {} [OPTION]... {}\n\nOptions:\n", program.summary, program.name, program.operands);
    for (spec, names) in entries(program).iter().filter(|(spec, _)| spec.supported) {
        let indent = if names.len() == 1 { "    " } else { "" };
        let _ = writeln!(text, "  {:<31} {}", format!("{indent}{}{}", names.join(", "), spec.placeholder()), spec.help);
    }
    let _ = write!(text, "\n{}\n\nExamples:\n", (program.notes)());
    for (purpose, command) in program.examples {
        let _ = writeln!(text, "  # {purpose}\n  {command}");
    }
    text
}

/// Words as indented lines.
pub fn wrapped(words: impl IntoIterator<Item = String>) -> String {
    const WIDTH: usize = 100;
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => line.extend([" ", &word]),
            _ => lines.push(format!("  {word}")),
        }
    }
    lines.join("\n")
}
