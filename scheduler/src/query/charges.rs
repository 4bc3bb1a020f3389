//! What accounts and users have used, and the idle reserved time that falls on them.

use std::collections::BTreeMap;

use berth_model::{Answer, Archive, Charge, Happening, Job, Meter, Payer, PrivateData, Refusal, Window};

use super::View;
use crate::access;

impl View {
    pub(super) fn charges(&self, period: Window, archive: &dyn Archive) -> Result<Answer, Refusal> {
        let (state, mut charges) = (&self.state, BTreeMap::<Payer, Charge>::new());
        let private = access::is_private(state, &self.caller, PrivateData::USAGE | PrivateData::JOBS);
        let within = |window: Window| Window::new(window.start.max(period.start), window.end.min(period.end));
        let mut add_job = |job: &Job| {
            let Some((run, started)) = job.run.as_ref().and_then(|run| Some((run, run.started?))) else { return };
            let ran = within(Window::new(started, job.end.as_ref().map_or(self.now, |end| end.at)));
            if ran.start <= ran.end {
                let payer = Payer { account: job.spec.account.clone(), user: Some(job.owner.user.clone()) };
                let (charge, totals, hours) =
                    (charges.entry(payer).or_default(), run.totals(), ran.length().as_hours());
                let nodes = run.shares.iter().map(|share| {
                    (f64::from(share.resources.cpus) / f64::from(state.node(share.node).def.cpus)).min(1.0)
                });
                charge.jobs += 1;
                charge.cpu_hours += totals.cpus as f64 * hours;
                charge.gpu_hours += f64::from(totals.gpus) * hours;
                charge.node_hours += nodes.sum::<f64>() * hours;
            }
        };
        state.jobs.values().for_each(|job| add_job(job));
        archive.visit_jobs(private.then_some(self.caller.uid), period.start, &mut |job| {
            if state.job(job.id).is_none() {
                add_job(&job);
            }
            true
        })?;

        let mut add_idle = |payers: &[Payer], window: Window, meter: Meter| {
            let part = within(window).length().as_hours() / window.length().as_hours();
            let idle = (meter.reserved_hours - meter.used_hours) * part / payers.len() as f64;
            for payer in payers.iter().filter(|_| part > 0.0 && idle > 0.0) {
                charges.entry(payer.clone()).or_default().idle_node_hours += idle;
            }
        };
        for note in archive.reservation_notes(period.start)?.iter().filter(|it| it.sequence <= state.counters.last_note)
        {
            if let Happening::OccurrenceEnded { window, meter, payers, .. } = &note.happening {
                add_idle(payers, Window::new(window.start, note.at), *meter);
            }
        }
        for occurrence in state.occurrences.values() {
            let payers = crate::policy::payers(state, &state.reservations[&occurrence.reservation]);
            add_idle(&payers, Window::new(occurrence.window.start, self.now), occurrence.meter.advanced_to(self.now));
        }
        charges.retain(|payer, _| !private || payer.user.as_ref() == Some(&self.caller.user));
        Ok(Answer::Charges(charges.into_iter().map(|(payer, charge)| Charge { payer, ..charge }).collect()))
    }
}
