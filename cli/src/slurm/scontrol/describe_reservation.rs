//! The lines of `scontrol show reservation`.

use berth_model::text::time;
use berth_model::{
    AccessList, NodeChoice, Reservation, ReservationFlags as Flags, ReservationRow, Span, WallTime, When,
};
use itertools::Itertools;

use crate::slurm::clock;
use crate::slurm::table::or_null;

/// Slurm's five lines, and then those that it lacks, where they apply.
pub fn reservation(row: &ReservationRow) -> Vec<String> {
    let (it, window) = (&row.reservation, row.window);
    let [users, groups, accounts] =
        [&it.access.users, &it.access.groups, &it.access.accounts].map(|list| or_null(access_names(list)));
    let amounts = [("cpu", row.totals.cpus), ("gres/gpu", row.totals.gpus.into())];
    let tres = amounts.iter().filter(|(_, count)| *count > 0).map(|(name, count)| format!("{name}={count}"));
    let state = if row.active { "ACTIVE" } else { "INACTIVE" };
    let (start, end) = (clock::show(window.start), clock::show(window.end));
    let mut lines = vec![
        format!(
            "ReservationName={} StartTime={start} EndTime={end} Duration={}",
            it.name,
            time::duration(window.length())
        ),
        format!(
            "Nodes={} NodeCnt={} CoreCnt={} Features={} PartitionName={} Flags={}",
            or_null([&row.nodes]),
            row.totals.nodes,
            row.cores,
            or_null(&it.demand.features),
            or_null(&it.demand.partition),
            flags(it).join(",")
        ),
        format!("TRES={}", or_null(tres)),
        format!(
            "Users={users} Groups={groups} Accounts={accounts} Licenses={} State={state} BurstBuffer=(null) Watts=n/a",
            or_null(&it.licenses)
        ),
        format!("MaxStartDelay={}", or_null(it.max_start_delay.map(time::duration))),
    ];
    let mut add = |pairs: &[(&str, String)]| {
        let line =
            pairs.iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| format!("{key}={value}")).join(" ");
        lines.extend(Some(line).filter(|line| !line.is_empty()));
    };
    add(&[
        ("QOS", access_names(&it.access.qos).join(",")),
        ("AllowedPartitions", access_names(&it.access.partitions).join(",")),
    ]);
    if let When::Series(series) = &it.when {
        // `Until` names the last second at which an occurrence may start.
        let last_start = series.until.map(|until| WallTime(until.0 - Span::seconds(1)));
        let wall = |times: &[WallTime]| times.iter().map(|time| time.civil()).join(",");
        add(&[
            ("TimeZone", row.time_zone.clone()),
            ("Until", wall(last_start.as_slice())),
            ("Skip", wall(&series.skipped)),
        ]);
    }
    let [idle_since, purge_time] = [row.idle_since, row.purge_time].map(|time| time.map(clock::show).iter().join(""));
    if it.purge_after.is_some() {
        add(&[("IdleSince", idle_since), ("PurgeTime", purge_time)]);
    }
    add(&[("Degraded", it.degraded.clone().unwrap_or_default())]);
    add(&[("Comment", it.comment.clone().unwrap_or_default())]);
    lines
}

/// Denied names have a `-` in front.
pub fn access_names(list: &AccessList) -> Vec<String> {
    match list {
        AccessList::Unset => Vec::new(),
        AccessList::Allow(names) => names.clone(),
        AccessList::Deny(names) => names.iter().map(|name| format!("-{name}")).collect(),
    }
}

/// In Slurm's order.
pub fn flags(it: &Reservation) -> Vec<String> {
    let plain = |flags: &[Flags]| {
        flags.iter().flat_map(|&flag| (it.flags & flag).iter_names()).map(|(name, _)| name.to_owned()).collect_vec()
    };
    let when = |applies: bool, name: &str| Vec::from_iter(applies.then(|| name.to_owned()));
    let repeat = if let When::Series(series) = &it.when { vec![series.repeat.to_string()] } else { Vec::new() };
    [
        plain(&[Flags::MAINT, Flags::FLEX, Flags::OVERLAP, Flags::IGNORE_JOBS]),
        repeat,
        when(it.demand.nodes.is_some(), "SPEC_NODES"),
        when(it.demand.nodes == Some(NodeChoice::All), "ALL_NODES"),
        plain(&[Flags::ANY_NODES, Flags::STATIC_ALLOC, Flags::PART_NODES]),
        when(matches!(it.when, When::Floating { .. }), "TIME_FLOAT"),
        plain(&[Flags::REPLACE, Flags::REPLACE_DOWN]),
        Vec::from_iter(it.purge_after.map(|idle| format!("PURGE_COMP={}", time::duration(idle)))),
        plain(&[Flags::NO_HOLD_JOBS_AFTER_END, Flags::MAGNETIC, Flags::USER_DELETE, Flags::FORCE_START, Flags::TRIM]),
    ]
    .concat()
}
