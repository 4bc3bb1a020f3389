//! `--mail-type`.

use berth_model::{Job, MailEvents, Outcome, Span, Time};

use crate::Effect;
use crate::ledger::Ledger;

const TIME_MARKS: [(u8, MailEvents); 3] =
    [(50, MailEvents::TIME_LIMIT_50), (80, MailEvents::TIME_LIMIT_80), (90, MailEvents::TIME_LIMIT_90)];

/// Mails the owner, if they asked for any of `events`.
pub fn send(ledger: &mut Ledger, job: &Job, events: MailEvents, news: &str) {
    if job.spec.mail_events.intersects(events)
        && let Some(program) = ledger.state.config().mail_program.clone()
    {
        let to = job.spec.mail_user.clone().unwrap_or_else(|| job.owner.user.clone());
        let subject = format!("Slurm Job_id={} Name={} {news}", job.reference(), job.spec.name);
        ledger.cause(Effect::Mail { program, to, subject });
    }
}

/// An array sends one mail, for its last task, unless ARRAY_TASKS asks for each.
pub fn send_for_end(ledger: &mut Ledger, job: &Job, last_of_its_submission: bool) {
    let Some(end) = &job.end else { return };
    let (events, verb) = match end.outcome {
        Outcome::Completed | Outcome::Cancelled { .. } => (MailEvents::END, "Ended"),
        Outcome::Timeout => (MailEvents::END | MailEvents::FAIL | MailEvents::TIME_LIMIT, "Failed"),
        _ => (MailEvents::END | MailEvents::FAIL, "Failed"),
    };
    if !job.spec.mail_events.is_empty()
        && (last_of_its_submission || job.spec.mail_events.contains(MailEvents::ARRAY_TASKS))
    {
        send(ledger, job, events, &format!("{verb}, {}, ExitCode {}", end.outcome.state(), end.exit.code));
    }
}

/// The next mark of the time limit that the owner wants to hear of, and when it is reached.
pub fn next_time_mark(job: &Job) -> Option<(u8, MailEvents, Time)> {
    let run = job.live_run().filter(|run| job.end.is_none() && run.time_limit != Span::UNLIMITED)?;
    let wanted =
        |(percent, event): &(u8, MailEvents)| run.mailed_percent < *percent && job.spec.mail_events.contains(*event);
    let (percent, event) = TIME_MARKS.into_iter().find(wanted)?;
    Some((percent, event, run.started? + Span(run.time_limit.0 / 100 * i64::from(percent))))
}
