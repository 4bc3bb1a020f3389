//! How much the jobs of each account, member and QOS come to. It is kept only while limits are enforced.

use std::array;

use berth_model::{ClusterConfig, Job, Measure, Totals};
use imbl::{OrdMap, OrdSet};
use itertools::Itertools;

use super::{Accounts, qos_name};

/// Those whose jobs count together against a limit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    /// With all that is below it.
    Account(String),
    Member {
        account: String,
        user: String,
    },
    Qos(String),
    QosUser {
        qos: String,
        user: String,
    },
    QosAccount {
        qos: String,
        account: String,
    },
}

/// An amount of each [`Measure`].
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Load([u64; 7]);

#[derive(Clone, Default)]
pub struct Tally {
    loads: OrdMap<Holder, Load>,
    /// Those with fewer running jobs than when the planner last looked.
    pub relieved: OrdSet<Holder>,
}

impl Load {
    pub fn running(totals: Totals) -> Load {
        Load::default()
            .with(Measure::RunningJobs, 1)
            .with(Measure::Cpus, totals.cpus)
            .with(Measure::Megabytes, totals.memory_mb)
            .with(Measure::Nodes, totals.nodes.into())
            .with(Measure::Gpus, totals.gpus.into())
    }

    /// A job counts as running for as long as it holds anything.
    fn of(job: &Job) -> Load {
        let running = job.live_run().map(|run| Load::running(run.totals()));
        running.unwrap_or_default().with(Measure::SubmittedJobs, job.task_count())
    }

    pub fn with(mut self, measure: Measure, amount: u64) -> Load {
        self.0[measure as usize] = amount;
        self
    }

    pub fn get(&self, measure: Measure) -> u64 {
        self.0[measure as usize]
    }
}

/// A pending job counts in the QOS of each partition that it may run in.
pub fn holders(accounts: &Accounts, config: &ClusterConfig, job: &Job) -> Vec<Holder> {
    let (account, user) = (job.spec.account.as_deref().unwrap_or_default(), &job.owner.user);
    let partitions = job.run.as_ref().map_or(&job.spec.partitions[..], |run| std::slice::from_ref(&run.partition));
    let of_partitions = partitions.iter().filter_map(|name| config.partition(name)?.qos.as_deref());
    let by_qos = of_partitions.chain([qos_name(job)]).sorted().dedup().flat_map(|qos| {
        [
            Holder::Qos(qos.into()),
            Holder::QosUser { qos: qos.into(), user: user.clone() },
            Holder::QosAccount { qos: qos.into(), account: account.into() },
        ]
    });
    let by_account = accounts.lineage(account).map(|name| Holder::Account(name.into()));
    by_qos.chain(by_account).chain([Holder::Member { account: account.into(), user: user.clone() }]).collect()
}

impl Tally {
    pub fn load(&self, holder: &Holder) -> Load {
        self.loads.get(holder).copied().unwrap_or_default()
    }

    /// `change` is a job's old and new record, each if it is unfinished.
    pub fn count(&mut self, accounts: &Accounts, config: &ClusterConfig, change: [Option<&Job>; 2]) {
        if let [Some(old), Some(new)] = change
            && Load::of(old) == Load::of(new)
            && std::sync::Arc::ptr_eq(&old.spec, &new.spec)
        {
            return;
        }
        let frees = change.map(|job| job.is_some_and(|job| job.live_run().is_some())) == [true, false];
        for (job, adds) in change.into_iter().zip([false, true]).filter_map(|(job, adds)| Some((job?, adds))) {
            let load = Load::of(job);
            for holder in holders(accounts, config, job) {
                self.relieved.extend((frees && !adds).then(|| holder.clone()));
                self.shift(holder, load, adds);
            }
        }
    }

    /// Takes an account's load off the accounts above it, or puts it on them. A move in the tree does one and then the other.
    pub fn carry_up(&mut self, accounts: &Accounts, account: &str, adds: bool) {
        let load = self.load(&Holder::Account(account.into()));
        accounts.lineage(account).skip(1).for_each(|above| self.shift(Holder::Account(above.into()), load, adds));
    }

    fn shift(&mut self, holder: Holder, by: Load, adds: bool) {
        let old = self.load(&holder).0;
        let new = Load(array::from_fn(|at| if adds { old[at] + by.0[at] } else { old[at] - by.0[at] }));
        if new == Load::default() {
            self.loads.remove(&holder)
        } else {
            self.loads.insert(holder, new)
        };
    }
}
