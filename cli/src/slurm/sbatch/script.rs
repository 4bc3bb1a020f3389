//! A batch script: whether it can run, and its `#SBATCH` lines.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;

use crate::slurm::console::{Failure, Outcome};

/// Slurm's default for `max_script_size`.
const MAX_BYTES: u64 = 4 << 20;

pub fn read(source: impl Read) -> Outcome<Vec<u8>> {
    let mut script = Vec::new();
    (source.take(MAX_BYTES + 1).read_to_end(&mut script))
        .map_err(|error| Failure::error(format_args!("cannot read the batch script: {error}")))?;
    check(&script).map(|()| script)
}

fn check(script: &[u8]) -> Outcome {
    let line_at = |offset: usize| script[..offset].iter().filter(|&&byte| byte == b'\n').count() + 1;
    if script.is_empty() {
        return Err(Failure::error("Batch script is empty!"));
    }
    if script.trim_ascii().is_empty() {
        return Err(Failure::error("Batch script contains only whitespace!"));
    }
    if !script.starts_with(b"#!") {
        let failure = Failure::error("This does not look like a batch script.  The first")
            .and_error("line must start with #! followed by the path to an interpreter.")
            .and_error("For instance: #!/bin/sh");
        return Err(match script {
            [0xef, 0xbb, 0xbf, ..] => {
                failure.and_error("line 1 starts with a byte-order mark; save it as UTF-8 without one")
            }
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => failure.and_error("the file is in UTF-16; save it as UTF-8"),
            _ if script.trim_ascii_start().starts_with(b"#!") => {
                failure.and_error("remove the blanks and empty lines before #!")
            }
            _ => failure,
        });
    }
    if script.len() as u64 > MAX_BYTES {
        let limit = MAX_BYTES >> 20;
        return Err(Failure::error(format_args!(
            "Batch script is larger than {limit} MiB; keep data in files of its own"
        )));
    }
    if let Some(offset) = script.iter().position(|&byte| byte == 0) {
        return Err(Failure::error("The Slurm controller does not allow scripts that")
            .and_error("contain a NULL character '\\0'.")
            .and_error(format_args!("line {} has one; keep binary data in files of its own", line_at(offset))));
    }
    if let Some(offset) = script.windows(2).position(|pair| pair == b"\r\n") {
        return Err(Failure::error("Batch script contains DOS line breaks (\\r\\n)")
            .and_error("instead of expected UNIX line breaks (\\n).")
            .and_error(format_args!(
                "line {} is the first; convert the file with: sed -i 's/\\r$//' FILE",
                line_at(offset)
            )));
    }
    if script.split(|&byte| byte == b'\n').next().is_some_and(|first| first.contains(&b'\r')) {
        return Err(Failure::error("Batch script contains old Macintosh line breaks (\\r)")
            .and_error("line 1 is the first; convert the file with: sed -i 's/\\r/\\n/g' FILE"));
    }
    Ok(())
}

/// The comments before the first command, with their line numbers.
fn header(script: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let lines = (1..).zip(script.split(|&byte| byte == b'\n'));
    lines.take_while(|(_, line)| matches!(line.trim_ascii_start().first(), None | Some(b'#')))
}

/// The number of the first line that holds a directive of another scheduler, which Slurm would translate.
pub fn foreign_directive(script: &[u8]) -> Option<usize> {
    header(script)
        .find(|(_, line)| line.starts_with(b"#PBS -") || line.starts_with(b"#BSUB -"))
        .map(|(number, _)| number)
}

/// The words of each `#SBATCH` line, with its number.
pub fn directives(script: &[u8]) -> Outcome<Vec<(usize, Vec<OsString>)>> {
    let lines = header(script).filter_map(|(number, line)| Some((number, line.strip_prefix(b"#SBATCH")?)));
    let split = |(number, line)| match words(line) {
        Some(words) => Ok((number, words)),
        None => Err(Failure::error(format_args!("line {number} of the batch script has an unmatched quote"))),
    };
    lines.map(split).collect()
}

/// Quotes group and join, a backslash protects anything but a blank, and an unquoted `#` starts a comment.
fn words(line: &[u8]) -> Option<Vec<OsString>> {
    let mut words = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut quote = None;
    let mut escaped = false;
    for &byte in line {
        match byte {
            _ if quote.is_none() && byte.is_ascii_whitespace() => words.extend(word.take()),
            _ if escaped => word.get_or_insert_default().push(byte),
            b'\\' => {}
            _ if quote == Some(byte) => quote = None,
            b'"' | b'\'' if quote.is_none() => {
                quote = Some(byte);
                word.get_or_insert_default();
            }
            b'#' if quote.is_none() => break,
            _ => word.get_or_insert_default().push(byte),
        }
        escaped = byte == b'\\' && !escaped;
    }
    quote.is_none().then(|| words.into_iter().chain(word).map(OsString::from_vec).collect())
}

/// Why a word is no option, when the cause cannot be seen.
pub fn stray_word(word: &str) -> &'static str {
    match word.chars().next() {
        Some('\u{2010}'..='\u{2015}' | '\u{2212}') => "it starts with a typographic dash; type plain hyphens (- or --)",
        Some('\u{a0}') => "it starts with a no-break space; type a plain one",
        Some('=') => "write --option=value without blanks",
        _ if matches!(word, "hetjob" | "packjob") => "heterogeneous jobs are not supported",
        _ => "put quotes around a value that has blanks, and # before a comment",
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::slurm::sbatch::PROGRAM;

    fn directive_words(script: &str) -> String {
        let lines = directives(script.as_bytes()).unwrap();
        lines.iter().flat_map(|(_, words)| words).map(|word| word.display()).join("|")
    }

    #[test]
    fn directives_end_at_the_first_command() {
        let script =
            "#!/bin/sh\n\n \t\n# note\n#SBATCH -a\n##SBATCH -b\n# SBATCH -c\n #SBATCH -d\n#SBATCH-e\ntrue\n#SBATCH -f";
        assert_eq!(directive_words(script), "-a|-e");
    }

    #[test]
    fn directives_are_split_without_expansion() {
        assert_eq!(directive_words("#SBATCH -J 'a'\"'\"'b c'\t-o $USER/~ # it's a comment"), "-J|a'b c|-o|$USER/~");
        assert_eq!(directive_words("#SBATCH -J a#b"), "-J|a");
        assert_eq!(directive_words("#SBATCH -J a\\#b\\ c --comment ''"), "-J|a#b|c|--comment|");
        assert!(directives(b"#SBATCH -J 'a").is_err());
    }

    #[test]
    fn scripts_that_cannot_run_are_refused_with_the_cure() {
        let cases: [(&[u8], &str); 6] = [
            (b"", "empty"),
            (b"\xef\xbb\xbf#!/bin/sh\n", "byte-order mark"),
            (b"\n#!/bin/sh\n", "empty lines before #!"),
            (b"#!/bin/sh\ntrue\r\n", "line 2 is the first; convert"),
            (b"#!/bin/sh\rtrue\r", "line 1 is the first; convert"),
            (b"#!/bin/sh\n\n\0", "line 3 has one"),
        ];
        for (script, cure) in cases {
            let complaint = read(script).unwrap_err().lines(&PROGRAM).join("\n");
            assert!(complaint.contains(cure), "{complaint}");
        }
        let endless = b"#!/bin/sh\n".chain(std::io::repeat(b'x'));
        assert!(read(endless).unwrap_err().lines(&PROGRAM)[0].contains("larger than 4 MiB"));
    }

    #[test]
    fn damaged_scripts_are_read_or_refused() {
        let script = "#!/bin/sh\n#SBATCH -J 'a b' --comment=\"c\\\"d\" # e\n\n#SBATCH -N2\ntrue\n";
        crate::fuzz::assert_survives(script, |text| read(text.as_bytes()).and_then(|it| directives(&it)).is_ok());
    }
}
