//! The names of a job's input and output files, such as `slurm-%j.out`.

use std::fmt::Write;
use std::path::Path;

use crate::Job;

/// What `%a` becomes outside an array.
const NO_TASK: u64 = 4_294_967_294;
const MAX_WIDTH: usize = 10;

/// Where the file is opened. The default is the batch script on a node not yet known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place<'a> {
    /// `%N` stays as it is without one.
    pub node_name: Option<&'a str>,
    /// `%n`: the node's position in the job.
    pub node_index: u32,
    /// `%s`; `None` is the batch script.
    pub step: Option<u32>,
    /// `%t`.
    pub task: u32,
}

/// The batch script's standard input, output and error as absolute paths.
pub fn batch_paths(job: &Job, place: Place<'_>) -> [String; 3] {
    let spec = &job.spec;
    let stdout = spec.stdout.as_deref().unwrap_or(if job.array.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" });
    [spec.stdin.as_deref().unwrap_or("/dev/null"), stdout, spec.stderr.as_deref().unwrap_or(stdout)]
        .map(|pattern| Path::new(&spec.work_dir).join(expand(pattern, job, place)).to_string_lossy().into_owned())
}

/// Replaces `%A %a %J %j %N %n %s %t %u %x %%`. A width, as in `%4j`, pads numbers with zeros. A backslash anywhere
/// turns replacement off, and is dropped.
pub fn expand(pattern: &str, job: &Job, place: Place<'_>) -> String {
    if pattern.contains('\\') {
        return pattern.replace('\\', "");
    }
    let task_index = job.array.as_ref().filter(|array| array.tasks.len() == 1).and_then(|array| array.tasks.first());
    let mut name = String::new();
    let mut rest = pattern;
    while let Some((literal, specifier)) = rest.split_once('%') {
        name.push_str(literal);
        let (width, lettered) = specifier.split_at(specifier.bytes().take_while(u8::is_ascii_digit).count());
        let width = width.parse().unwrap_or(0).min(MAX_WIDTH);
        let mut letters = lettered.chars();
        let letter = letters.next();
        rest = letters.as_str();
        let _ = match (letter, place.step, place.node_name) {
            (Some('%'), ..) => name.write_char('%'),
            (Some('A'), ..) => write!(name, "{:0width$}", job.submission_id().0),
            (Some('a'), ..) => write!(name, "{:0width$}", task_index.map_or(NO_TASK, u64::from)),
            (Some('J'), Some(step), _) => write!(name, "{:0width$}.{step}", job.id.0),
            (Some('J' | 'j'), ..) => write!(name, "{:0width$}", job.id.0),
            (Some('N'), _, Some(node)) => name.write_str(node),
            (Some('n'), ..) => write!(name, "{:0width$}", place.node_index),
            (Some('s'), Some(step), _) => write!(name, "{step:0width$}"),
            (Some('s'), None, _) => name.write_str("batch"),
            (Some('t'), ..) => write!(name, "{:0width$}", place.task),
            (Some('u'), ..) => name.write_str(&job.owner.user),
            (Some('x'), ..) => name.write_str(&job.spec.name),
            _ => {
                rest = specifier;
                name.write_char('%')
            }
        };
    }
    name + rest
}
