//! Help texts, manual pages and completions, made from the option tables.

use std::fmt::Write;

use clap::{Arg, ArgAction, Command, ValueHint};
use itertools::Itertools;

use super::options::{Spec, Takes};
use super::{PROGRAMS, Program};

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

pub(super) fn help(program: &Program) -> String {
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

/// Each command's name, and its page in roff.
pub fn pages() -> impl Iterator<Item = (&'static str, String)> {
    PROGRAMS.iter().map(|program| (program.name, page(program)))
}

fn page(program: &Program) -> String {
    let (name, version) = (program.name, env!("CARGO_PKG_VERSION"));
    let mut page = format!(
        ".TH {} 1 \"\" \"Berth {version}\"\n.SH NAME\n{name} \\- {}\n",
        name.to_uppercase(),
        roff(program.summary)
    );
    let _ = writeln!(page, ".SH SYNOPSIS\n.B {name}\n[OPTION]... {}\n.SH DESCRIPTION", roff(program.operands));
    for line in (program.notes)().lines() {
        let _ = match line.chars().next() {
            None => writeln!(page, ".PP"),
            Some(' ') => writeln!(page, ".nf\n{}\n.fi", roff(line)),
            Some(_) => writeln!(page, "{}", roff(line)),
        };
    }
    let (supported, refused): (Vec<_>, Vec<_>) = entries(program).into_iter().partition(|(spec, _)| spec.supported);
    for (title, entries) in [("OPTIONS", supported), ("OPTIONS OF SLURM THAT ARE REFUSED", refused)] {
        if !entries.is_empty() {
            let _ = writeln!(page, ".SH {title}");
        }
        for (spec, names) in entries {
            let _ = writeln!(
                page,
                ".TP\n\\fB{}\\fR{}\n{}",
                roff(&names.join(", ")),
                roff(spec.placeholder()),
                roff(spec.help)
            );
        }
    }
    page.push_str(".SH EXAMPLES\n");
    for (purpose, command) in program.examples {
        let _ = writeln!(page, ".TP\n{}:\n.B {}", roff(purpose), roff(command));
    }
    page
}

/// A line of text that roff leaves as it is.
fn roff(text: &str) -> String {
    format!("\\&{}", text.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq").replace('"', "\\(dq"))
}

/// The commands in the form that the generator of completions takes. They do not parse anything.
pub fn outlines() -> impl Iterator<Item = Command> {
    let option = |(spec, names): (Spec, Vec<String>)| {
        let letter = spec.letter().filter(|_| names.len() > 1).map(char::from);
        let option = Arg::new(spec.long()).long(spec.long()).short(letter).help(spec.help);
        option.action(if spec.takes() == Takes::Value { ArgAction::Append } else { ArgAction::Count })
    };
    PROGRAMS.iter().map(move |program| {
        let operands = Arg::new("operands").num_args(0..).value_hint(ValueHint::FilePath);
        (Command::new(program.name).disable_help_flag(true))
            .args(entries(program).into_iter().filter(|(spec, _)| spec.supported).map(option))
            .args(program.options_first.then_some(operands))
    })
}

/// The paragraph that lists a command's environment variables.
pub(super) fn describe_variables(prefix: &str, variables: &[(&str, &str)]) -> String {
    let names = variables.iter().map(|(suffix, _)| format!("{prefix}{suffix}")).sorted();
    format!("These variables stand for options:\n{}", wrapped(names))
}

/// Words as indented lines.
pub(super) fn wrapped(words: impl IntoIterator<Item = String>) -> String {
    const WIDTH: usize = 72;
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => line.extend([" ", &word]),
            _ => lines.push(format!("  {word}")),
        }
    }
    lines.join("\n")
}
