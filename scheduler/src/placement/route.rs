//! The ways in which a job may run: in which partition, and inside, outside or across reservations.

use berth_model::{
    Job, NodeSet, Partition, PartitionState, Reason, ReservationFlags, ReservationId, Run, Span, Time, Window,
};

use super::{Scene, Sizing};
use crate::State;
use crate::access::reservation_admits;
use crate::timeline::{Calendar, Entry, Lane, Standing};

/// How far into a series a job is planned.
const MAX_OCCURRENCES_AHEAD: usize = 64;
/// A shortfall of less than this is forgiven.
const FORGIVEN: Span = Span::minutes(1);

#[derive(Clone)]
pub struct Route<'a> {
    pub partition: &'a Partition,
    pub standing: Standing<'a>,
    pub reservation: Option<ReservationId>,
    /// The job did not name the reservation.
    pub attracts: bool,
    pub nodes: NodeSet,
    /// The first and last possible start.
    pub earliest: Time,
    pub latest: Time,
    pub limit: Span,
    pub cutoff: Time,
}

/// The job's routes, the preferred ones first, or why it has none.
pub fn routes<'a>(scene: &Scene<'a>, job: &Job) -> Result<Vec<Route<'a>>, Reason> {
    let (mut routes, mut reason) = (Vec::new(), Reason::PartitionConfig);
    for partition in job.spec.partitions.iter().filter_map(|name| scene.state.config().partition(name)) {
        let result = ordinary(scene, job, partition).and_then(|ordinary| match job.spec.reservations[..] {
            [] => unnamed(scene, job, ordinary, &mut routes),
            _ => named(scene, job, ordinary, &mut routes),
        });
        reason = result.err().unwrap_or(reason);
    }
    routes.sort_by_key(|route| (std::cmp::Reverse(route.partition.priority_tier), !route.attracts));
    if routes.is_empty() { Err(reason) } else { Ok(routes) }
}

/// The route outside all reservations. The others are variations of it.
fn ordinary<'a>(scene: &Scene<'a>, job: &Job, partition: &'a Partition) -> Result<Route<'a>, Reason> {
    let (state, spec) = (scene.state, &job.spec);
    match partition.state {
        PartitionState::Down => return Err(Reason::PartitionDown),
        PartitionState::Inactive => return Err(Reason::PartitionInactive),
        PartitionState::Up | PartitionState::Drain => {}
    }
    if let Some(reason) = super::partition_limit_exceeded(job, &Sizing::of(state, job), partition) {
        return Err(reason);
    }
    let limit = partition.limit_for(spec.time_limit);
    let mut nodes = state.inventory().partition(&partition.name);
    nodes.keep(scene.usable);
    if let Some(constraint) = &spec.shape.constraint {
        nodes.keep(&state.inventory().meeting(constraint));
    }
    spec.shape.excluded_nodes.iter().filter_map(|name| state.node_named(name)).for_each(|node| nodes.remove(node.id));
    Ok(Route {
        partition,
        standing: Standing::Outsider,
        reservation: None,
        attracts: false,
        nodes,
        earliest: job.begin,
        latest: job.deadline.map_or(Time::NEVER, |deadline| deadline - least_time(job)),
        limit,
        cutoff: job.deadline.unwrap_or(Time::NEVER),
    })
}

fn unnamed<'a>(scene: &Scene<'a>, job: &Job, ordinary: Route<'a>, routes: &mut Vec<Route<'a>>) -> Result<(), Reason> {
    let (partition, before) = (ordinary.partition, routes.len());
    let admits = |entry: &&'a std::sync::Arc<Entry>| {
        !entry.schedule.is_floating() && reservation_admits(scene.state, &entry.reservation, job, &partition.name)
    };
    let open: Vec<&Entry> = match job.spec.any_reservation {
        true => scene.calendar.entries().filter(admits).map(|entry| &**entry).collect(),
        false => scene.calendar.magnets().filter(admits).map(|entry| &**entry).collect(),
    };
    let from = scene.now.max(job.begin);
    for &entry in &open {
        let reservation = &entry.reservation;
        // A roaming job reaches later occurrences by its own route.
        let ahead = if job.spec.any_reservation && !partition.requires_reservation { 1 } else { 2 };
        for window in entry.schedule.after(from).take(ahead) {
            let route = if reservation.has(ReservationFlags::TRIM) {
                cut_inside(scene, job, &ordinary, entry, window)
            } else if reservation.has(ReservationFlags::FLEX) {
                Route { standing: Standing::Roaming(vec![reservation.id]), ..inside(&ordinary, entry, window) }
            } else {
                uncut_inside(&ordinary, entry, window)
            };
            routes.extend((route.earliest.max(from) <= route.latest).then_some(Route { attracts: true, ..route }));
        }
    }
    if partition.requires_reservation {
        return if routes.len() > before { Ok(()) } else { Err(Reason::Reservation) };
    }
    let roaming = || Standing::Roaming(open.iter().map(|entry| entry.reservation.id).collect());
    let hosts = Some(crate::policy::preemption::hosts(scene.calendar, job)).filter(|hosts| !hosts.is_empty());
    let as_guest = hosts.map(|hosts| Route { standing: Standing::Roaming(hosts), ..ordinary.clone() });
    routes.push(if job.spec.any_reservation { Route { standing: roaming(), ..ordinary } } else { ordinary });
    routes.extend(as_guest.filter(|_| !job.spec.any_reservation));
    Ok(())
}

fn named<'a>(scene: &Scene<'a>, job: &Job, ordinary: Route<'a>, routes: &mut Vec<Route<'a>>) -> Result<(), Reason> {
    let (state, before, mut reason) = (scene.state, routes.len(), Reason::Reservation);
    for reservation in job.spec.reservations.iter().filter_map(|name| state.reservation_named(name)) {
        let Some(entry) = scene.calendar.entry(reservation.id) else { continue };
        if !reservation_admits(state, reservation, job, &ordinary.partition.name) {
            continue;
        }
        if reservation.has(ReservationFlags::FLEX) {
            let standing = Standing::Roaming(vec![reservation.id]);
            let anywhere = Route { standing, reservation: Some(reservation.id), ..ordinary.clone() };
            routes.extend(entry.schedule.next(scene.now).map(|window| uncut_inside(&ordinary, entry, window)));
            routes.push(Route { nodes: nodes_inside(&ordinary, entry), ..anywhere.clone() });
            routes.push(anywhere);
        } else {
            let windows = usable_occurrences(state, scene.calendar, job, ordinary.partition, entry, scene.now);
            routes.extend(windows.map(|window| cut_inside(scene, job, &ordinary, entry, window)));
            reason = Reason::ReservationTimeLimit;
        }
    }
    if routes.len() > before { Ok(()) } else { Err(reason) }
}

fn nodes_inside(ordinary: &Route, entry: &Entry) -> NodeSet {
    let mut nodes = ordinary.nodes.clone();
    if !entry.reservation.has(ReservationFlags::ANY_NODES) {
        nodes.keep(&entry.nodes);
    }
    nodes
}

fn inside<'a>(ordinary: &Route<'a>, entry: &'a Entry, window: Window) -> Route<'a> {
    Route {
        standing: Standing::Inside(&entry.reservation, window),
        reservation: Some(entry.reservation.id),
        nodes: nodes_inside(ordinary, entry),
        earliest: ordinary.earliest.max(window.start),
        latest: ordinary.latest.min(window.end - Span::TICK),
        ..*ordinary
    }
}

/// The job's whole limit fits the window, or it has none and carries on afterwards as an ordinary job.
fn uncut_inside<'a>(ordinary: &Route<'a>, entry: &'a Entry, window: Window) -> Route<'a> {
    let route = inside(ordinary, entry, window);
    match route.limit {
        Span::UNLIMITED => route,
        limit => Route { latest: route.latest.min(window.end - limit), ..route },
    }
}

/// The job's limit is cut to the window's end.
fn cut_inside<'a>(scene: &Scene<'a>, job: &Job, ordinary: &Route<'a>, entry: &'a Entry, window: Window) -> Route<'a> {
    let route = inside(ordinary, entry, window);
    let latest = last_start_inside(scene.state, scene.calendar, job, route.partition, entry, window);
    let cutoff = reservation_cutoff(scene.state, scene.calendar, entry, window);
    Route { latest: route.latest.min(latest), cutoff: route.cutoff.min(cutoff), ..route }
}

/// When the jobs of an occurrence must stop: its end, plus as much of `ResvOverRun` as the next reservation allows.
pub fn reservation_cutoff(state: &State, calendar: &Calendar, entry: &Entry, window: Window) -> Time {
    let config = state.config();
    if config.reservation_overrun == Span::ZERO {
        return window.end;
    }
    let holds = entry.reservation.nodes().flat_map(|node| calendar.holds(Lane::node(config, node)));
    let schedules = holds.map(|hold| &hold.entry.schedule).filter(|schedule| !schedule.is_floating());
    let next_starts =
        schedules.filter_map(|schedule| schedule.next(window.end)).map(|next| next.start - config.guard());
    next_starts.fold(window.end + config.reservation_overrun, Time::min).max(window.end)
}

/// The time that a job which names a reservation must have left in it.
pub fn time_needed_inside(job: &Job, partition: &Partition, entry: &Entry, window: Window) -> Span {
    let half_window = Span(window.length().0 / 2);
    match (job.spec.time_min, job.spec.time_limit) {
        (Some(least), _) => least,
        _ if entry.reservation.has(ReservationFlags::TRIM) => Span::ZERO,
        (None, Some(limit)) => limit,
        (None, None) => partition.default_limit().min(half_window),
    }
}

/// The last moment at which a job can start in an occurrence that would cut it.
pub fn last_start_inside(
    state: &State,
    calendar: &Calendar,
    job: &Job,
    partition: &Partition,
    entry: &Entry,
    window: Window,
) -> Time {
    let current =
        state.occurrences.get(&entry.reservation.id).filter(|occurrence| occurrence.window.start == window.start);
    let hook_time = current
        .filter(|occurrence| job.submitted <= occurrence.hook_time_at)
        .map_or(Span::ZERO, |occurrence| occurrence.hook_time);
    let needed = time_needed_inside(job, partition, entry, window) - (FORGIVEN - Span::TICK + hook_time);
    let cutoff = reservation_cutoff(state, calendar, entry, window);
    (cutoff - needed.max(Span::seconds(1))).min(window.end - Span::TICK)
}

/// The occurrences in which a job that names the reservation could still start.
pub fn usable_occurrences<'a>(
    state: &'a State,
    calendar: &'a Calendar,
    job: &'a Job,
    partition: &'a Partition,
    entry: &'a Entry,
    now: Time,
) -> impl Iterator<Item = Window> + 'a {
    let from = now.max(job.begin);
    let usable = move |window: &Window| {
        from.max(window.start) <= last_start_inside(state, calendar, job, partition, entry, *window)
    };
    entry.schedule.after(from).take(MAX_OCCURRENCES_AHEAD).filter(usable)
}

/// The limit that a pending job would get in its first partition.
pub fn requested_limit(state: &State, job: &Job) -> Span {
    let partition = job.spec.partitions.first().and_then(|name| state.config().partition(name));
    job.spec.time_limit.or(partition.map(Partition::default_limit)).unwrap_or(Span::UNLIMITED)
}

/// The limit that a running job would have, had nothing cut it.
pub fn uncut_limit(state: &State, job: &Job, run: &Run) -> Span {
    state.config().partition(&run.partition).map_or(run.time_limit, |it| it.limit_for(job.spec.time_limit))
}

/// The time that a job must have before its deadline. One without a limit takes whatever is left.
pub fn least_time(job: &Job) -> Span {
    job.spec.time_min.or(job.spec.time_limit).filter(|&limit| limit != Span::UNLIMITED).unwrap_or(Span::minutes(1))
}
