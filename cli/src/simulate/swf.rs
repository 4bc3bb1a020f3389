//! The Standard Workload Format: `;` comments, some of them `Key: value` headers, and one line of numbers for each job.

use anyhow::{Context, bail, ensure};
use berth_model::text::saved_lines;
use berth_model::{Span, Time};
use berth_scheduler::simulation::TraceJob;

/// The fields that are used, counted from one as the format does.
const SUBMIT_TIME: usize = 2;
const RUN_TIME: usize = 4;
const ALLOCATED_PROCESSORS: usize = 5;
const REQUESTED_PROCESSORS: usize = 8;
const REQUESTED_TIME: usize = 9;
const USER: usize = 12;
const FIELDS: usize = 18;
/// A hundred years, in seconds, and more processors than any machine has.
const LARGEST_VALUE: f64 = 3.2e9;

#[derive(Debug, Default, PartialEq)]
pub struct Trace {
    pub processors: Option<u32>,
    pub start: Time,
    pub time_zone: Option<String>,
    /// In the order of submission.
    pub jobs: Vec<TraceJob>,
    /// Lines that do not say how long the job ran or on how much, such as those of cancelled jobs.
    pub incomplete: usize,
}

pub fn read(text: &str) -> anyhow::Result<Trace> {
    let (mut trace, mut nodes) = (Trace::default(), None);
    for (number, line) in saved_lines(text) {
        let (data, comment) = line.split_once(';').unwrap_or((line, ""));
        let outcome = match comment.split_once(':').map(|(key, value)| (key.trim().to_lowercase(), value.trim())) {
            _ if !data.trim().is_empty() => job(data).map(|job| match job {
                Some(job) => trace.jobs.push(job),
                None => trace.incomplete += 1,
            }),
            Some((key, value)) if key == "maxprocs" => header(value).map(|count| trace.processors = count),
            Some((key, value)) if key == "maxnodes" => header(value).map(|count| nodes = count),
            Some((key, value)) if key == "unixstarttime" => {
                header(value).map(|at| trace.start = Time::from_unix(at.unwrap_or(0).into()))
            }
            Some((key, value)) if key == "timezonestring" => {
                trace.time_zone = Some(value.into());
                Ok(())
            }
            _ => Ok(()),
        };
        outcome.with_context(|| format!("line {number}"))?;
    }
    ensure!(!trace.jobs.is_empty(), "it has no job that ran");
    trace.processors = trace.processors.or(nodes);
    trace.jobs.iter_mut().for_each(|job| job.submitted = trace.start + (job.submitted - Time::EPOCH));
    trace.jobs.sort_by_key(|job| job.submitted);
    Ok(trace)
}

/// A header's number may be followed by a remark, and is -1 where it is unknown.
fn header(value: &str) -> anyhow::Result<Option<u32>> {
    let number = number(value.split_whitespace().next().unwrap_or("-1"))?;
    Ok((number > 0.0).then_some(number as u32))
}

fn number(field: &str) -> anyhow::Result<f64> {
    match field.parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(number),
        _ => bail!("{field:?} is not a number"),
    }
}

fn job(line: &str) -> anyhow::Result<Option<TraceJob>> {
    let fields: Vec<f64> = line.split_whitespace().map(number).collect::<Result<_, _>>()?;
    ensure!(
        fields.len() >= FIELDS,
        "a job has {FIELDS} numbers with blanks between them, and this has {}",
        fields.len()
    );
    if let Some(position) =
        [SUBMIT_TIME, RUN_TIME, REQUESTED_TIME].into_iter().find(|position| fields[position - 1] > LARGEST_VALUE)
    {
        bail!("field {position} is more than a hundred years");
    }
    let known = |position: usize| Some(fields[position - 1]).filter(|&value| value >= 0.0);
    let positive = |position: usize| known(position).filter(|&value| value >= 1.0);
    let span = |seconds: f64| Span::seconds(seconds.ceil() as i64);
    let complete = || {
        let runs_for = span(known(RUN_TIME)?);
        Some(TraceJob {
            submitted: Time::EPOCH + span(known(SUBMIT_TIME)?),
            runs_for,
            cpus: positive(REQUESTED_PROCESSORS).or(positive(ALLOCATED_PROCESSORS))? as u32,
            time_limit: positive(REQUESTED_TIME).map_or(runs_for.max(Span::seconds(1)), span),
            user: known(USER).unwrap_or(0.0) as u32,
        })
    };
    Ok(complete())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "; MaxProcs: 4\n; UnixStartTime: 1000\n\
        2 60 0 30 2 -1 -1 -1 -1 -1 1 7 1 -1 -1 -1 -1 -1\n\
        1 0 0 100 3 -1 -1 4 600 -1 1 5 1 -1 -1 -1 -1 -1\n\
        3 90 0 -1 -1 -1 -1 1 60 -1 5 5 1 -1 -1 -1 -1 -1\n";

    #[test]
    fn jobs_are_sorted_and_fall_back_on_what_they_got() {
        let trace = read(TRACE).unwrap();
        let job = |at, runs_for, cpus, limit, user| TraceJob {
            submitted: Time::from_unix(at),
            runs_for: Span::seconds(runs_for),
            cpus,
            time_limit: Span::seconds(limit),
            user,
        };
        assert_eq!(trace.jobs, [job(1000, 100, 4, 600, 5), job(1060, 30, 2, 30, 7)]);
        assert_eq!((trace.processors, trace.incomplete), (Some(4), 1));
    }

    #[test]
    fn a_trace_as_people_save_it_reads_the_same() {
        let saved =
            format!("\u{feff}{}", TRACE.replace(' ', "\t").replace('\n', " \r\n").replace("MaxProcs", "MAXPROCS"));
        assert_eq!(read(saved.trim_end()).unwrap(), read(TRACE).unwrap());
    }

    #[test]
    fn a_bad_line_is_named() {
        let error = read(&TRACE.replace("600", "6oo")).unwrap_err();
        assert_eq!(format!("{error:#}"), "line 4: \"6oo\" is not a number");
    }

    #[test]
    fn damaged_traces_are_read_or_refused() {
        crate::fuzz::assert_survives(TRACE, |text| read(text).is_ok());
    }
}
