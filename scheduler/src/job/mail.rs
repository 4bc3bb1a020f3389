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

/// An array sends one mail when its last task ends, which tells of any failure, unless ARRAY_TASKS asks for each.
pub fn send_for_end(ledger: &mut Ledger, job: &Job) {
    let Some(end) = job.end.as_ref().filter(|_| !job.spec.mail_events.is_empty()) else { return };
    let own = (end.outcome, end.exit);
    let array = job.array.as_ref().filter(|_| !job.spec.mail_events.contains(MailEvents::ARRAY_TASKS));
    let failure = array.and_then(|array| array.failure).or(Some(own).filter(|(outcome, _)| is_failure(*outcome)));
    let sibling = array.and_then(|array| Some(ledger.state.unfinished_matching(&array.array_id.into()).next()?.id));
    if let Some(sibling) = sibling {
        let mut sibling = ledger.job(sibling);
        if let Some(array) = sibling.array.as_mut().filter(|array| array.failure.is_none() && failure.is_some()) {
            array.failure = failure;
            ledger.put_job(sibling);
        }
        return;
    }
    let (outcome, exit) = failure.unwrap_or(own);
    let (events, verb) = match outcome {
        Outcome::Timeout => (MailEvents::END | MailEvents::FAIL | MailEvents::TIME_LIMIT, "Failed"),
        _ if is_failure(outcome) => (MailEvents::END | MailEvents::FAIL, "Failed"),
        _ => (MailEvents::END, "Ended"),
    };
    let state = if outcome == end.outcome { outcome.state().into() } else { "Mixed" };
    send(ledger, job, events, &format!("{verb}, {state}, ExitCode {}", exit.code));
}

fn is_failure(outcome: Outcome) -> bool {
    !matches!(outcome, Outcome::Completed | Outcome::Cancelled { .. })
}

/// The next mark of the time limit that the owner wants to hear of, and when it is reached.
pub fn next_time_mark(job: &Job) -> Option<(u8, MailEvents, Time)> {
    let run = job.live_run().filter(|run| job.end.is_none() && run.time_limit != Span::UNLIMITED)?;
    let wanted =
        |(percent, event): &(u8, MailEvents)| run.mailed_percent < *percent && job.spec.mail_events.contains(*event);
    let (percent, event) = TIME_MARKS.into_iter().find(wanted)?;
    Some((percent, event, run.started? + Span(run.time_limit.0 / 100 * i64::from(percent))))
}
