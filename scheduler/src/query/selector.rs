//! Which jobs a filter selects, apart from its ids.

use berth_model::{Job, JobFilter, NodeSet};

use crate::State;

pub struct Selector<'a> {
    filter: &'a JobFilter,
    nodes: NodeSet,
}

impl<'a> Selector<'a> {
    pub fn new(state: &State, filter: &'a JobFilter) -> Selector<'a> {
        Selector {
            filter,
            nodes: filter.nodes.iter().filter_map(|name| Some(state.node_ever_named(name)?.id)).collect(),
        }
    }

    pub fn selects(&self, state: &State, job: &Job) -> bool {
        // Most lists are empty, and then the job's owner and spec need not even be fetched from memory.
        fn any_of<'v, T: PartialEq + 'v, I: IntoIterator<Item = &'v T>>(wanted: &[T], values: impl Fn() -> I) -> bool {
            wanted.is_empty() || values().into_iter().any(|value| wanted.contains(value))
        }
        let (filter, spec, run) = (self.filter, &job.spec, job.run.as_deref());
        let partitions = || run.map_or(&spec.partitions[..], |run| std::slice::from_ref(&run.partition));
        let reservations = || match run {
            Some(run) => run.reservation.as_ref().map_or(&[][..], |(_, name)| std::slice::from_ref(name)),
            None => &spec.reservations,
        };
        filter.unplaced_below.is_none_or(|below| job.id < below || job.attempts > 0)
            && (filter.states.is_empty() || filter.states.contains(&state.state_of(job)))
            && any_of(&filter.uids, || [&job.owner.uid])
            && any_of(&filter.names, || [&spec.name])
            && any_of(&filter.partitions, partitions)
            && any_of(&filter.accounts, || &spec.account)
            && any_of(&filter.qos, || &spec.qos)
            && any_of(&filter.reservations, reservations)
            && any_of(&filter.licenses, || spec.shape.licenses.iter().map(|license| &license.name))
            && (filter.nodes.is_empty() || job.shown_nodes().any(|node| self.nodes.contains(node)))
    }
}
