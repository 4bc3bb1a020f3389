//! Command lines, by the rules of GNU `getopt_long`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use berth_model::text::{TextError, TextResult, pairs};
use itertools::Itertools;

use super::console::{Failure, Outcome, Output};
use super::{Program, manual};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spec {
    /// The names, and the value if there is one: `-J --job-name=NAME`, `--nice[=N]`, `--ntasks-per-node --alias=N`.
    pub syntax: &'static str,
    /// What it does, or why it is refused.
    pub help: &'static str,
    pub supported: bool,
    /// Slurm's words for a bad value, with `{}` for the value, where they are not `Invalid --NAME specification`.
    complaint: Option<&'static str>,
}

/// An option, and what it does to a command's settings. The value of one that has none is empty.
pub struct Opt<T> {
    spec: Spec,
    apply: fn(&mut T, &str) -> TextResult<()>,
}

pub const fn opt<T>(syntax: &'static str, help: &'static str, apply: fn(&mut T, &str) -> TextResult<()>) -> Opt<T> {
    Opt { spec: Spec { syntax, help, supported: true, complaint: None }, apply }
}

/// An option of Slurm's that cannot be honoured, and so is refused by name.
pub const fn unsupported<T>(syntax: &'static str, why: &'static str) -> Opt<T> {
    Opt { spec: Spec { syntax, help: why, supported: false, complaint: None }, apply: no_effect }
}

impl<T> Opt<T> {
    pub const fn complaining(mut self, complaint: &'static str) -> Opt<T> {
        self.spec.complaint = Some(complaint);
        self
    }
}

/// For an option that asks for what happens anyway.
pub fn no_effect<T>(_: &mut T, _: &str) -> TextResult<()> {
    Ok(())
}

/// The body of most options.
pub fn set<T>(slot: &mut T, value: T) -> TextResult<()> {
    *slot = value;
    Ok(())
}

pub fn specs<T>(table: &[Opt<T>]) -> Vec<Spec> {
    table.iter().map(|option| option.spec).collect()
}

const HELP: Spec = Spec { syntax: "-h --help --usage", help: "Show this help", supported: true, complaint: None };
const VERSION: Spec = Spec { syntax: "-V --version", help: "Show the version", supported: true, complaint: None };
/// Tools choose their behaviour by this line.
pub const SLURM_VERSION: &str = "23.11.0";

#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    Nothing,
    Value,
    /// Only when it is attached: `--nice=5`, `-k0`.
    OptionalValue,
}

impl Spec {
    fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.syntax[..self.syntax.len() - self.placeholder().len()].split(' ')
    }

    /// `=NAME`, `[=N]` or nothing.
    pub fn placeholder(&self) -> &'static str {
        &self.syntax[self.syntax.find(['=', '[']).unwrap_or(self.syntax.len())..]
    }

    pub fn long_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names().filter_map(|name| name.strip_prefix("--"))
    }

    pub fn long(&self) -> &'static str {
        self.long_names().next().unwrap_or_default()
    }

    pub fn letter(&self) -> Option<u8> {
        let bytes = self.syntax.as_bytes();
        (bytes[1] != b'-').then_some(bytes[1])
    }

    pub fn takes(&self) -> Takes {
        match self.placeholder().as_bytes().first() {
            None => Takes::Nothing,
            Some(b'=') => Takes::Value,
            Some(_) => Takes::OptionalValue,
        }
    }
}

impl Program {
    /// With `--help` and `--version`, which get their letters unless the command uses those otherwise.
    pub fn specs(&self) -> Vec<Spec> {
        let mut specs = (self.options)();
        specs.extend([HELP, VERSION]);
        specs
    }

    /// Answers `--help` and `--version` itself, by ending the command.
    pub fn parse(&'static self, args: Vec<OsString>) -> Outcome<CommandLine> {
        let specs = self.specs();
        let mut line = CommandLine { program: self, given: Vec::new(), operands: Vec::new() };
        let mut args = args.into_iter();
        while let Some(arg) = args.next() {
            match arg.as_bytes() {
                b"--" => break,
                [b'-', b'-', long @ ..] => line.read_long(&specs, long, &mut args)?,
                [b'-', letters @ ..] if !letters.is_empty() => line.read_letters(&specs, letters, &mut args)?,
                _ => {
                    line.operands.push(arg);
                    if self.options_first {
                        break;
                    }
                }
            }
        }
        line.operands.extend(args);
        Ok(line)
    }

    /// The options that environment variables stand for. Each entry of `variables` is what follows `prefix` in a
    /// variable's name, and an option's long name.
    pub fn parse_environment(&'static self, prefix: &str, variables: &[(&str, &str)]) -> Outcome<CommandLine> {
        let mut line = CommandLine { program: self, given: Vec::new(), operands: Vec::new() };
        for (suffix, long) in variables {
            let name = format!("{prefix}{suffix}");
            let Some(value) = env::var_os(&name) else { continue };
            let Some(spec) = self.specs().into_iter().find(|spec| spec.long() == *long) else { continue };
            let says = |words: [&str; 3]| words.iter().any(|word| value.eq_ignore_ascii_case(word));
            match spec.takes() {
                Takes::Value if value.is_empty() => {}
                Takes::Nothing if says(["0", "no", "false"]) => {}
                Takes::Nothing => line.push(spec, OsStr::new(""), Some(name))?,
                _ => line.push(spec, &value, Some(name))?,
            }
        }
        Ok(line)
    }

    fn misuse(&self, complaint: std::fmt::Arguments<'_>) -> Failure {
        Failure::plain(format_args!("{}: {complaint}", self.name)).with_status(self.usage_status)
    }

    fn misuse_with_help(&self, complaint: std::fmt::Arguments<'_>) -> Failure {
        self.misuse(complaint).and_plain(format_args!("Try \"{} --help\" for more information", self.name))
    }
}

struct Given {
    spec: Spec,
    value: String,
    /// The environment variable that it came from.
    variable: Option<String>,
}

pub struct CommandLine {
    program: &'static Program,
    given: Vec<Given>,
    pub operands: Vec<OsString>,
}

impl CommandLine {
    /// Applies, in the order given, those options that are in the table.
    pub fn apply<T>(&self, table: &[Opt<T>], settings: &mut T) -> Outcome {
        for given in &self.given {
            if let Some(option) = table.iter().find(|option| option.spec == given.spec) {
                (option.apply)(settings, &given.value).map_err(|cause| self.bad_value(given, cause))?;
            }
        }
        Ok(())
    }

    pub fn append(&mut self, later: CommandLine) {
        self.given.extend(later.given);
    }

    /// For a command that takes none. `complaint` is in Slurm's words.
    pub fn refuse_operands(&self, complaint: &str) -> Outcome {
        self.operands
            .first()
            .map_or(Ok(()), |word| Err(Failure::error(format_args!("{complaint}: {}", word.display()))))
    }

    pub fn has(&self, long: &str) -> bool {
        self.given.iter().any(|given| given.spec.long() == long)
    }

    fn bad_value(&self, given: &Given, cause: TextError) -> Failure {
        let source = given.variable.as_ref().map(|name| format!(" (from {name})")).unwrap_or_default();
        let complaint = given.spec.complaint.map(|words| words.replace("{}", &given.value));
        Failure::error(complaint.unwrap_or_else(|| format!("Invalid --{} specification", given.spec.long())))
            .and_error(format_args!("{cause}{source}"))
            .with_status(self.program.usage_status)
    }

    fn read_long(&mut self, specs: &[Spec], text: &[u8], rest: &mut impl Iterator<Item = OsString>) -> Outcome {
        let (name, attached) = match text.iter().position(|&byte| byte == b'=') {
            Some(equals) => (&text[..equals], Some(OsStr::from_bytes(&text[equals + 1..]))),
            None => (text, None),
        };
        let spec = self.find_long(specs, &String::from_utf8_lossy(name), &String::from_utf8_lossy(text))?;
        let complain = |what| self.program.misuse_with_help(format_args!("option '--{}' {what}", spec.long()));
        match (spec.takes(), attached) {
            (Takes::Nothing, Some(_)) => Err(complain("doesn't allow an argument")),
            (Takes::Value, None) => {
                let value = rest.next().ok_or_else(|| complain("requires an argument"))?;
                self.push(spec, &value, None)
            }
            _ => self.push(spec, attached.unwrap_or_default(), None),
        }
    }

    fn find_long(&self, specs: &[Spec], name: &str, written: &str) -> Outcome<Spec> {
        if let Some(spec) = specs.iter().find(|spec| spec.long_names().any(|long| long == name)) {
            return Ok(*spec);
        }
        let longer = specs.iter().filter(|spec| spec.long_names().any(|long| long.starts_with(name)));
        match &longer.unique_by(|spec| spec.long()).collect_vec()[..] {
            [spec] => Ok(**spec),
            [] => {
                let failure = self.program.misuse_with_help(format_args!("unrecognized option '--{written}'"));
                let supported = specs.iter().filter(|spec| spec.supported).flat_map(Spec::long_names);
                Err(match pairs::closest(name, supported) {
                    Some(near) => failure.and_error(format_args!("did you mean --{near}?")),
                    None => failure,
                })
            }
            several => {
                let names = several.iter().map(|spec| format!("'--{}'", spec.long())).join(" ");
                Err(self
                    .program
                    .misuse_with_help(format_args!("option '--{written}' is ambiguous; possibilities: {names}")))
            }
        }
    }

    fn read_letters(
        &mut self,
        specs: &[Spec],
        mut letters: &[u8],
        rest: &mut impl Iterator<Item = OsString>,
    ) -> Outcome {
        while let [letter, attached @ ..] = letters {
            let program = self.program;
            let complain = |what| program.misuse_with_help(format_args!("{what} -- '{}'", letter.escape_ascii()));
            let spec =
                *specs.iter().find(|spec| spec.letter() == Some(*letter)).ok_or_else(|| complain("invalid option"))?;
            match spec.takes() {
                Takes::Nothing => self.push(spec, OsStr::new(""), None)?,
                Takes::Value if attached.is_empty() => {
                    return self.push(spec, &rest.next().ok_or_else(|| complain("option requires an argument"))?, None);
                }
                _ => return self.push(spec, OsStr::from_bytes(attached), None),
            }
            letters = attached;
        }
        Ok(())
    }

    fn push(&mut self, spec: Spec, value: &OsStr, variable: Option<String>) -> Outcome {
        let answer = match spec {
            HELP => manual::help(self.program),
            VERSION => format!("slurm {SLURM_VERSION}\nberth {}\n", env!("CARGO_PKG_VERSION")),
            _ => {
                let given = Given { spec, value: value.to_string_lossy().into_owned(), variable };
                if !spec.supported {
                    let name = given.variable.unwrap_or_else(|| format!("--{}", spec.long()));
                    return Err(self.program.misuse(format_args!("error: {name} is not supported: {}", spec.help)));
                }
                if value.to_str().is_none() {
                    return Err(self.bad_value(&given, TextError::expected(&given.value, "valid UTF-8")));
                }
                self.given.push(given);
                return Ok(());
            }
        };
        Output::with(|out| write!(out, "{answer}"))?;
        Err(Failure::exit(0))
    }
}
