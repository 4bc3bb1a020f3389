//! `srun`'s end of its tasks' input and output. Threads do the reading and writing, which may block for any time.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::thread;

use berth_model::text::file_pattern::{self, Place};
use berth_protocol::step::{CHUNK_BYTES, Layout, TaskStream};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use tokio::sync::{mpsc, oneshot};

use super::options::Redirect;
use crate::slurm::console::{Failure, Outcome};

/// A longer line is passed on in pieces.
const MAX_LINE_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sink {
    Output,
    Error,
    /// `srun`'s own standard error.
    Remarks,
}

pub type Batch = Vec<(Sink, Vec<u8>)>;

pub struct Streams {
    /// Chunks, and then an empty one.
    pub input: mpsc::Receiver<Vec<u8>>,
    /// Closes when a write has failed.
    pub output: mpsc::Sender<Batch>,
    written: oneshot::Receiver<io::Result<()>>,
}

/// Settles what the options leave open, for a step of this many tasks.
pub fn settle(redirects: &[Redirect; 3], tasks: u32) -> [Redirect; 3] {
    let [input, output, error] = redirects.clone().map(|redirect| match redirect {
        Redirect::Rank(rank, name) if rank >= tasks => Redirect::Shared(name),
        other => other,
    });
    let follows = error == Redirect::Unset && !matches!(output, Redirect::Rank(..));
    [input, output.clone(), if follows { output } else { error }]
}

/// What the tasks' streams are connected to on their nodes.
pub fn on_nodes(redirects: &[Redirect; 3]) -> [TaskStream; 3] {
    redirects.each_ref().map(|redirect| match redirect {
        Redirect::Unset | Redirect::All | Redirect::Shared(_) => TaskStream::Client,
        Redirect::None => TaskStream::Null,
        Redirect::Rank(rank, _) => TaskStream::Rank(*rank),
        Redirect::OnNode(pattern) => TaskStream::File(pattern.clone()),
    })
}

impl Streams {
    pub fn open(redirects: &[Redirect; 3], layout: &Layout, work_dir: &str, append: bool) -> Outcome<Streams> {
        let open = |number: usize| {
            let Redirect::Shared(pattern) = &redirects[number] else { return Ok(None) };
            let place = Place { step: Some(layout.step), ..Place::default() };
            let path = Path::new(work_dir).join(file_pattern::expand(pattern, &layout.job, place));
            let opened = match number {
                0 if path.is_dir() => Err(ErrorKind::IsADirectory.into()),
                0 => File::open(&path),
                _ => File::options().append(true).create(true).open(&path).and_then(|file| {
                    if !append && file.metadata()?.is_file() { file.set_len(0).map(|()| file) } else { Ok(file) }
                }),
            };
            opened.map(Some).map_err(|error| Failure::error(format_args!("cannot open {}: {error}", path.display())))
        };
        let own = |stream: &dyn AsFd| {
            let copy = stream.as_fd().try_clone_to_owned();
            copy.map(File::from).map_err(|error| Failure::error(format_args!("cannot use a standard stream: {error}")))
        };
        let file_or = |number, stream: &dyn AsFd| open(number)?.map_or_else(|| own(stream), Ok);
        let source = file_or(0, &io::stdin())?;
        let sinks = [file_or(1, &io::stdout())?, file_or(2, &io::stderr())?, own(&io::stderr())?];

        let (chunks, input) = mpsc::channel(1);
        if matches!(on_nodes(redirects)[0], TaskStream::Client | TaskStream::Rank(_)) {
            thread::spawn(move || read_all(&source, &chunks));
        }
        let (output, mut batches) = mpsc::channel::<Batch>(2);
        let (done, written) = oneshot::channel();
        thread::spawn(move || {
            let mut pieces = std::iter::from_fn(|| batches.blocking_recv()).flatten();
            done.send(pieces.try_for_each(|(sink, bytes)| write_all(&sinks[sink as usize], &bytes)))
        });
        Ok(Streams { input, output, written })
    }

    /// Waits for the output to be written. A reader that has left is no failure.
    pub async fn close(self) -> Outcome {
        drop(self.output);
        match self.written.await {
            Ok(Err(error)) if error.kind() != ErrorKind::BrokenPipe => {
                Err(Failure::error(format_args!("cannot write the tasks' output: {error}")))
            }
            _ => Ok(()),
        }
    }
}

/// Waits, also on a stream that another program has made non-blocking.
fn patiently(file: &File, until: PollFlags, mut transfer: impl FnMut(&File) -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match transfer(file) {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                let _ = poll(&mut [PollFd::new(file.as_fd(), until)], PollTimeout::NONE);
            }
            done => return done,
        }
    }
}

fn write_all(sink: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[patiently(sink, PollFlags::POLLOUT, |mut sink| sink.write(bytes))?..];
    }
    Ok(())
}

fn read_all(source: &File, chunks: &mpsc::Sender<Vec<u8>>) {
    // In the background, reading the terminal then fails instead of stopping `srun`.
    let _ = SigSet::from(Signal::SIGTTIN).thread_block();
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let count = patiently(source, PollFlags::POLLIN, |mut source| source.read(&mut buffer)).unwrap_or(0);
        if chunks.blocking_send(buffer[..count].into()).is_err() || count == 0 {
            return;
        }
    }
}

/// Keeps the lines of different tasks apart.
pub struct Lines {
    /// Off, bytes pass as they come.
    whole: bool,
    /// The width of a task's number, if lines are labelled.
    label: Option<usize>,
    unfinished: HashMap<(u32, bool), Vec<u8>>,
}

impl Lines {
    pub fn new(tasks: u32, label: bool, unbuffered: bool) -> Lines {
        let label = label.then(|| tasks.saturating_sub(1).to_string().len());
        Lines { whole: label.is_some() || (tasks > 1 && !unbuffered), label, unfinished: HashMap::new() }
    }

    pub fn take(&mut self, rank: u32, error: bool, bytes: &[u8]) -> (Sink, Vec<u8>) {
        let held = self.unfinished.entry((rank, error)).or_default();
        let line_end = bytes.iter().rposition(|&byte| byte == b'\n').map(|last| held.len() + last + 1);
        held.extend(bytes);
        let overflow = (held.len() > MAX_LINE_BYTES).then_some(held.len());
        let ready = if self.whole { line_end.or(overflow).unwrap_or(0) } else { held.len() };
        let rest = held.split_off(ready);
        let ready = std::mem::replace(held, rest);
        self.dress(rank, error, ready)
    }

    /// What a task that has exited left without a line's end.
    pub fn flush(&mut self, rank: u32) -> Batch {
        let rest = [false, true].map(|error| (error, self.unfinished.remove(&(rank, error)).unwrap_or_default()));
        rest.into_iter().map(|(error, bytes)| self.dress(rank, error, bytes)).collect()
    }

    fn dress(&self, rank: u32, error: bool, bytes: Vec<u8>) -> (Sink, Vec<u8>) {
        let sink = if error { Sink::Error } else { Sink::Output };
        let Some(width) = self.label else { return (sink, bytes) };
        let label = format!("{rank:width$}: ");
        let lines = bytes.split_inclusive(|&byte| byte == b'\n');
        (
            sink,
            lines
                .flat_map(|line| [label.as_bytes(), line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat())
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labelled_lines_are_never_mixed() {
        let mut lines = Lines::new(11, true, false);
        assert_eq!(lines.take(0, false, b"he").1, b"");
        assert_eq!(lines.take(10, false, b"a\nb\nc").1, b"10: a\n10: b\n");
        assert_eq!(lines.take(0, false, b"llo\n").1, b" 0: hello\n");
        assert_eq!(lines.flush(10)[0], (Sink::Output, b"10: c\n".to_vec()));
    }

    #[test]
    fn single_task_passes_bytes_unchanged() {
        assert_eq!(Lines::new(1, false, false).take(0, true, b"name? "), (Sink::Error, b"name? ".to_vec()));
    }
}
