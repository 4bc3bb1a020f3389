//! `scontrol show` and `scontrol write`.

use std::collections::HashMap;
use std::rc::Rc;
use std::{env, fs};

use berth_model::text::hostlist::{self, natural_order};
use berth_model::text::pairs::{self, Pair};
use berth_model::text::printable;
use berth_model::{Answer, JobRef, JobRow, LicenseRow, Query};
use berth_protocol::now;
use itertools::Itertools;

use super::{Scontrol, describe_cluster, describe_job, describe_reservation, load_failure};
use crate::slurm::console::{Failure, Outcome, Output, print_line};
use crate::slurm::job_facts::StepRow;
use crate::slurm::selection::Selection;
use crate::slurm::{clock, cluster, host_file, json};

#[derive(Clone, Copy, PartialEq)]
enum Noun {
    Job,
    Step,
    Node,
    Partition,
    Reservation,
    License,
    Config,
    Hostnames,
    Hostlist { sorted: bool },
}

const NOUNS: &[(&str, Noun)] = &[
    ("jobs", Noun::Job),
    ("JobId", Noun::Job),
    ("steps", Noun::Step),
    ("nodes", Noun::Node),
    ("NodeName", Noun::Node),
    ("partitions", Noun::Partition),
    ("PartitionName", Noun::Partition),
    ("reservations", Noun::Reservation),
    ("ReservationName", Noun::Reservation),
    ("licenses", Noun::License),
    ("configuration", Noun::Config),
    ("hostnames", Noun::Hostnames),
    ("hostlist", Noun::Hostlist { sorted: false }),
    ("hostlistsorted", Noun::Hostlist { sorted: true }),
];

/// How one kind of record is shown.
struct Kind<R> {
    /// `Node`, as in `Node n9 not found`.
    title: &'static str,
    /// `nodes`, as in `No nodes in the system`. It is the JSON key too.
    plural: &'static str,
    lines: fn(&R) -> Vec<String>,
    json: fn(&R) -> serde_json::Value,
}

impl Scontrol {
    pub(super) fn show(&mut self, words: &[String]) -> Outcome {
        let (noun, name) = match (words, words.first().map(|word| Pair::from_word(word))) {
            ([_], Some(Pair { key, value, .. })) => (key, value),
            ([noun, name], _) => (noun.clone(), Some(name.clone())),
            ([], _) => return Err(Failure::plain("too few arguments for keyword:show")),
            _ => return Err(Failure::plain("too many arguments for keyword:show")),
        };
        let name = name.as_deref();
        let invalid = |cause| Failure::plain(format_args!("invalid entity:{noun} for keyword:show ")).and_error(cause);
        match pairs::lookup(&noun, NOUNS, "thing to show").map_err(invalid)? {
            Noun::Job => self.show_jobs(name),
            Noun::Step => self.show_steps(name),
            Noun::Node => self.show_nodes(name),
            Noun::Partition => self.show_partitions(name),
            Noun::Reservation => self.show_reservations(name),
            Noun::License => self.show_licenses(name),
            Noun::Config => self.show_config(name),
            Noun::Hostnames => {
                let from_job = ["SLURM_NODELIST", "SLURM_JOB_NODELIST"].iter().find_map(|name| env::var(name).ok());
                let names = hosts(name.or(from_job.as_deref()))?;
                Output::with(|out| names.iter().try_for_each(|name| writeln!(out, "{}", printable(name))))
            }
            Noun::Hostlist { sorted } => {
                let mut names = match name {
                    Some(path) if path.starts_with('/') => host_file::read(path)?,
                    list => hosts(list)?,
                };
                if sorted {
                    names.sort_by(|left, right| natural_order(left, right));
                }
                print_line(hostlist::compress(names))
            }
        }
    }

    fn load_jobs(&mut self, ids: Option<&str>, with_steps: bool) -> Outcome<(Vec<JobRow>, Selection)> {
        let refused = |refusal| Failure::refused_plain("slurm_load_jobs error", refusal);
        let mut selection = Selection::default();
        ids.map(|ids| selection.add_jobs(ids)).transpose()?;
        let rows = cluster::jobs(&mut self.client, selection.filter.clone(), with_steps).map_err(refused)?;
        match selection.filter.jobs.first() {
            Some(job) if rows.is_empty() => Err(refused(cluster::unknown_job(job))),
            _ => Ok((rows, selection)),
        }
    }

    fn show_jobs(&mut self, ids: Option<&str>) -> Outcome {
        let (rows, _) = self.load_jobs(ids, false)?;
        let lines = if self.settings.details { describe_job::detailed } else { describe_job::job };
        self.print(&Kind { title: "Job", plural: "jobs", lines, json: json::job }, rows.iter(), None)
    }

    fn show_steps(&mut self, ids: Option<&str>) -> Outcome {
        let (rows, selection) = self.load_jobs(ids, true)?;
        let rows = rows.into_iter().map(Rc::new).collect_vec();
        let steps = rows.iter().flat_map(StepRow::all_of).filter(|it| selection.runs(it)).collect_vec();
        self.print(
            &Kind { title: "Job step", plural: "steps", lines: describe_job::step, json: json::step },
            steps.iter(),
            ids,
        )
    }

    fn show_nodes(&mut self, list: Option<&str>) -> Outcome {
        let (nodes, _) = (cluster::nodes_and_partitions(&mut self.client))
            .map_err(|refusal| Failure::refused_plain("slurm_load_node error", refusal))?;
        let kind = Kind { title: "Node", plural: "nodes", lines: describe_cluster::node, json: json::node };
        let Some(list) = list else { return self.print(&kind, nodes.iter(), None) };
        let by_name: HashMap<&str, _> = nodes.iter().map(|row| (row.node.def.name.as_str(), row)).collect();
        let names = hostlist::expand(list)?;
        match names.iter().find(|name| !by_name.contains_key(name.as_str())) {
            Some(unknown) => self.print(&kind, [].iter(), Some(unknown)),
            None => self.print(&kind, names.iter().map(|name| by_name[name.as_str()]), Some(list)),
        }
    }

    fn show_partitions(&mut self, name: Option<&str>) -> Outcome {
        let (_, mut rows) = (cluster::nodes_and_partitions(&mut self.client))
            .map_err(|refusal| Failure::refused_plain("slurm_load_partitions error", refusal))?;
        rows.retain(|row| match name {
            Some(name) => row.partition.name == name,
            None => self.settings.all || (!row.partition.hidden && row.open_to_caller),
        });
        let lines = describe_cluster::partition;
        self.print(&Kind { title: "Partition", plural: "partitions", lines, json: json::partition }, rows.iter(), name)
    }

    fn show_reservations(&mut self, name: Option<&str>) -> Outcome {
        let rows = (cluster::reservations(&mut self.client, None))
            .map_err(|refusal| Failure::refused_plain("slurm_load_reservations error", refusal))?;
        let lines = describe_reservation::reservation;
        let kind = Kind { title: "Reservation", plural: "reservations", lines, json: json::reservation };
        self.print(&kind, rows.iter().filter(|row| name.is_none_or(|name| row.reservation.name == name)), name)
    }

    fn show_licenses(&mut self, name: Option<&str>) -> Outcome {
        let refused = |refusal| Failure::refused_plain("slurm_load_licenses error", refusal);
        let mut rows = cluster::licenses(&mut self.client).map_err(refused)?;
        rows.retain(|row| name.is_none_or(|name| row.name == name));
        let joint = if self.settings.one_line { " " } else { "\n    " };
        Output::with(|out| match &rows[..] {
            _ if self.settings.json => json::write_list(out, "licenses", rows.iter().map(json::license)),
            [] => writeln!(out, "No licenses configured in Slurm."),
            _ => rows.iter().try_for_each(|LicenseRow { name, total, used, reserved }| {
                let (name, free) = (printable(name), total.saturating_sub(*used));
                writeln!(
                    out,
                    "LicenseName={name}{joint}Total={total} Used={used} Free={free} Reserved={reserved} Remote=no"
                )
            }),
        })
    }

    fn show_config(&mut self, key: Option<&str>) -> Outcome {
        let mut settings = cluster::config(&mut self.client).map_err(load_failure)?;
        settings.retain(|(name, _)| key.is_none_or(|key| name.eq_ignore_ascii_case(key)));
        Output::with(|out| {
            if self.settings.json {
                return json::write_list(out, "config", [serde_json::Value::from_iter(settings)].into_iter());
            }
            writeln!(out, "Configuration data as of {}", clock::show(now()))?;
            settings.iter().try_for_each(|(name, value)| writeln!(out, "{name:<23} = {}", printable(value)))
        })
    }

    /// Having none is a failure if one was asked for by name.
    fn print<'a, R: 'a>(&self, kind: &Kind<R>, rows: impl Iterator<Item = &'a R>, name: Option<&str>) -> Outcome {
        let mut rows = rows.peekable();
        match (rows.peek(), name) {
            (None, Some(name)) => {
                print_line(format_args!("{} {name} not found", kind.title)).and(Err(Failure::exit(1)))
            }
            _ if self.settings.json => Output::with(|out| json::write_list(out, kind.plural, rows.map(kind.json))),
            (None, None) => print_line(format_args!("No {} in the system", kind.plural)),
            _ => Output::with(|out| rows.try_for_each(|row| self.write_record(out, &(kind.lines)(row)))),
        }
    }

    pub(super) fn write_record(&self, out: &mut Output, lines: &[String]) -> Outcome {
        let (joint, end) = if self.settings.one_line { (" ", "") } else { ("\n   ", "\n") };
        writeln!(out, "{}{end}", lines.iter().map(|line| printable(line)).format(joint))
    }

    pub(super) fn write_script(&mut self, words: &[String]) -> Outcome {
        let (job, file) = match words {
            [what, job, file @ ..] if what.eq_ignore_ascii_case("batch_script") && file.len() <= 1 => {
                (job, file.first())
            }
            _ => return Err(Failure::error("the form is: write batch_script JOB [FILE|-]")),
        };
        let refused = |refusal| Failure::refused_plain("job script retrieval failed", refusal);
        let job: JobRef = job.parse()?;
        let Answer::Payload(payload) = self.client.query(Query::Payload(job.id)).map_err(refused)? else {
            return Err(refused(berth_protocol::unexpected()));
        };
        match file.cloned().unwrap_or_else(|| format!("slurm-{}.sh", job.id)).as_str() {
            "-" => Output::with(|out| out.write_bytes(&payload.script)),
            path => {
                fs::write(path, &payload.script)
                    .map_err(|e| Failure::error(format_args!("cannot write {path}: {e}")))?;
                print_line(format_args!("batch script for job {job} written to {path}"))
            }
        }
    }
}

fn hosts(list: Option<&str>) -> Outcome<Vec<String>> {
    let list = list.ok_or_else(|| Failure::error("host list is empty"))?;
    hostlist::expand(list).map_err(|cause| Failure::error(cause).and_plain(format_args!("Invalid hostlist: {list}")))
}
