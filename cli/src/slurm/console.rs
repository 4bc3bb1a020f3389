//! What a command writes, and how it ends. Nothing reaches stderr with its control characters.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, ErrorKind, StdoutLock, Write};
use std::process::ExitCode;

use berth_model::Refusal;
use berth_model::text::{TextError, printable};

use super::Program;

pub type Outcome<T = ()> = Result<T, Failure>;

/// An early end: lines for stderr, and an exit status.
#[derive(Debug, PartialEq)]
pub struct Failure {
    lines: Vec<Line>,
    status: u8,
}

#[derive(Debug, PartialEq)]
enum Line {
    Plain(String),
    /// Follows `NAME: error: `.
    Error(String),
}

impl Failure {
    /// Ends the command without a word. With status 0 it is no failure, just the end.
    pub fn exit(status: u8) -> Failure {
        Failure { lines: Vec::new(), status }
    }

    /// `NAME: error: TEXT`, and status 1.
    pub fn error(text: impl Display) -> Failure {
        Failure::exit(1).and_error(text)
    }

    /// A line as it is, and status 1.
    pub fn plain(text: impl Display) -> Failure {
        Failure::exit(1).and_plain(text)
    }

    /// `NAME: error: CONTEXT: SLURM'S WORDS`, and the detail on the next line.
    pub fn refused(context: &str, refusal: Refusal) -> Failure {
        Failure::error(format_args!("{context}: {}", refusal.code)).and_error(refusal.detail)
    }

    /// As [`Failure::refused`], where Slurm's line does not start with the command's name.
    pub fn refused_plain(context: &str, refusal: Refusal) -> Failure {
        Failure::plain(format_args!("{context}: {}", refusal.code)).and_error(refusal.detail)
    }

    pub fn and_error(mut self, text: impl Display) -> Failure {
        self.lines.push(Line::Error(text.to_string()));
        self
    }

    pub fn and_plain(mut self, text: impl Display) -> Failure {
        self.lines.push(Line::Plain(text.to_string()));
        self
    }

    /// Both failures' lines, with the later one's status unless that is 0.
    pub fn and(mut self, later: Failure) -> Failure {
        self.lines.extend(later.lines);
        if later.status == 0 { self } else { self.with_status(later.status) }
    }

    pub fn with_status(self, status: u8) -> Failure {
        Failure { status, ..self }
    }

    pub(super) fn lines(&self, program: &Program) -> Vec<String> {
        let render = |line: &Line| match line {
            Line::Plain(text) => Some(text.clone()),
            Line::Error(text) => (!text.is_empty()).then(|| format!("{}: error: {text}", program.name)),
        };
        self.lines.iter().filter_map(render).collect()
    }

    pub(super) fn report(self, program: &Program) -> ExitCode {
        self.lines(program).iter().for_each(|line| to_stderr(line));
        ExitCode::from(self.status)
    }
}

impl From<TextError> for Failure {
    fn from(error: TextError) -> Failure {
        Failure::error(error)
    }
}

impl Program {
    /// `NAME: TEXT` on stderr.
    pub fn say(&self, text: impl Display) {
        to_stderr(&format!("{}: {text}", self.name));
    }

    pub fn warn(&self, warnings: impl IntoIterator<Item = impl Display>) {
        warnings.into_iter().for_each(|warning| self.say(format_args!("Warning: {warning}")));
    }
}

fn to_stderr(line: &str) {
    // With stderr closed there is nowhere left to complain.
    let _ = io::stderr().write_all(format!("{}\n", printable(line)).as_bytes());
}

/// Buffered stdout for `write!`. A reader that has gone ends the command quietly.
pub struct Output(BufWriter<StdoutLock<'static>>);

impl Output {
    /// Gives `write` the output, and flushes it afterwards.
    pub fn with(write: impl FnOnce(&mut Output) -> Outcome) -> Outcome {
        let mut output = Output(BufWriter::with_capacity(1 << 16, io::stdout().lock()));
        let outcome = write(&mut output);
        outcome.and(output.0.flush().map_err(write_failure))
    }

    pub fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> Outcome {
        self.0.write_fmt(text).map_err(write_failure)
    }

    pub fn write_bytes(&mut self, bytes: &[u8]) -> Outcome {
        self.0.write_all(bytes).map_err(write_failure)
    }
}

/// One line on stdout.
pub fn print_line(text: impl Display) -> Outcome {
    Output::with(|out| out.write_bytes(format!("{}\n", printable(&text.to_string())).as_bytes()))
}

fn write_failure(error: io::Error) -> Failure {
    match error.kind() {
        ErrorKind::BrokenPipe => Failure::exit(0),
        _ => Failure::error(format_args!("cannot write the output: {error}")),
    }
}
