//! When an attempt may go on, given the others on its node.
//!
//! Many epilogs clean up after a user unless `squeue` shows a running job of theirs on the node. Such an epilog must
//! not meet a job of that user which is under way but does not show as running.

use berth_model::{EpilogBlocks, Report};

use crate::assignment::Gate;

/// One of the same user's other attempts on the node.
pub struct Neighbour<'a> {
    pub report: &'a Report,
    /// The leader shows its job as running, as far as this node can tell.
    pub shows_as_running: bool,
}

pub fn is_open<'a>(
    gate: Gate,
    policy: EpilogBlocks,
    linked: bool,
    neighbours: impl Iterator<Item = Neighbour<'a>>,
) -> bool {
    if gate == Gate::Epilog {
        // Without a leader the epilog's commands would fail, and drain the node for nothing.
        return linked;
    }
    let (mut cleaning, mut protected) = (false, false);
    for Neighbour { report, shows_as_running } in neighbours {
        cleaning |= report.epilog_started.is_some() && report.released.is_none();
        protected |= shows_as_running;
    }
    policy == EpilogBlocks::Job || !cleaning || protected
}

#[cfg(test)]
mod tests {
    use berth_model::{AttemptId, JobId, Time};

    use super::*;

    #[test]
    fn launch_waits_for_its_owners_epilog_unless_a_running_job_protects_it() {
        let fresh = Report::new(AttemptId { job: JobId(1), number: 1 }, Time(1));
        let cleaning = Report { epilog_started: Some(Time(2)), ..fresh.clone() };
        let cleaned = Report { released: Some(Time(3)), ..cleaning.clone() };
        let open = |policy, others: &[(&Report, bool)]| {
            let neighbours = others.iter().map(|&(report, shows_as_running)| Neighbour { report, shows_as_running });
            is_open(Gate::Start, policy, true, neighbours)
        };
        assert!(!open(EpilogBlocks::User, &[(&cleaning, false), (&fresh, false)]));
        assert!(open(EpilogBlocks::User, &[(&cleaning, false), (&fresh, true)]));
        assert!(open(EpilogBlocks::User, &[(&cleaned, false)]));
        assert!(open(EpilogBlocks::Job, &[(&cleaning, false)]));
    }
}
