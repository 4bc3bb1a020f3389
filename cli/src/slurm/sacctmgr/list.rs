//! `sacctmgr list`.

use std::collections::HashMap;

use berth_model::text::accounting::{QOS_FLAGS, amount, tres};
use berth_model::{AssociationRow, Limit, LimitSet, Measure, Qos, Scope, User};
use itertools::Itertools;

use super::Session;
use super::clause::{Clause, Kind, passes};
use crate::slurm::console::Outcome;
use crate::slurm::table::{BLANK, Fields, Value, field_of_width as column, number, shown, text};

/// One line of any listing. What does not apply to it is blank.
#[derive(Default)]
struct Line {
    cluster: String,
    indent: usize,
    association: Option<AssociationRow>,
    user: Option<User>,
    qos: Option<Qos>,
    labels: (String, String),
    limits: LimitSet,
}

const LIMITS: &str = "Share,Priority,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS";
const QOS_FORMAT: &str = "Name,Priority,GraceTime,Preempt,PreemptMode,Flags,UsageFactor,GrpTRES,GrpJobs,GrpSubmit,\
    MaxTRES,MaxWall,MaxTRESPU,MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxJobsPA,MaxSubmitPA";

const FIELDS: Fields<Line> = Fields {
    complaint: |name| format!("Unknown field '{name}'"),
    all: &[
        column("Account Acct", "Account", 10, |it| {
            it.of_association(|row| shown(format_args!("{:1$}{2}", "", it.indent, row.own.account)))
        }),
        column("AdminLevel", "Admin", 9, |it| it.user.as_ref().map_or(BLANK, |user| shown(user.level))),
        column("Cluster", "Cluster", 10, |it| text(&it.cluster)),
        column("DefaultAccount", "Def Acct", 10, |it| {
            it.user.as_ref().map_or(BLANK, |user| text(&user.default_account))
        }),
        column("DefaultQOS DefQOS", "Def QOS", 9, |it| it.of_association(|row| optional(&row.default_qos))),
        column("Description", "Descr", 20, |it| text(&it.labels.0)),
        column("Organization", "Org", 20, |it| text(&it.labels.1)),
        column("Shares Fairshare", "Share", 9, |it| {
            it.of_association(|row| row.own.shares.map_or(text("parent"), number))
        }),
        column("Flags", "Flags", 20, |it| it.of_qos(|qos| shown(flag_names(qos)))),
        column("GraceTime", "GraceTime", 10, |it| it.of_qos(|qos| Value::Span(qos.grace_time))),
        column("GrpJobs", "GrpJobs", 7, |it| it.limit(Scope::Group, Measure::RunningJobs)),
        column("GrpSubmitJobs", "GrpSubmit", 9, |it| it.limit(Scope::Group, Measure::SubmittedJobs)),
        column("GrpTRES", "GrpTRES", 13, |it| shown(tres(&it.limits, Scope::Group))),
        column("MaxJobs", "MaxJobs", 7, |it| it.limit(Scope::User, Measure::RunningJobs)),
        column("MaxJobsPU MaxJobsPerUser", "MaxJobsPU", 9, |it| it.limit(Scope::User, Measure::RunningJobs)),
        column("MaxJobsPA MaxJobsPerAccount", "MaxJobsPA", 9, |it| it.limit(Scope::Account, Measure::RunningJobs)),
        column("MaxSubmitJobs", "MaxSubmit", 9, |it| it.limit(Scope::User, Measure::SubmittedJobs)),
        column("MaxSubmitPU MaxSubmitJobsPU MaxSubmitJobsPerUser", "MaxSubmitPU", 11, |it| {
            it.limit(Scope::User, Measure::SubmittedJobs)
        }),
        column("MaxSubmitPA MaxSubmitJobsPA MaxSubmitJobsPerAccount", "MaxSubmitPA", 11, |it| {
            it.limit(Scope::Account, Measure::SubmittedJobs)
        }),
        column("MaxTRESPerJob", "MaxTRES", 13, |it| shown(tres(&it.limits, Scope::Job))),
        column("MaxTRESPU MaxTRESPerUser", "MaxTRESPU", 13, |it| shown(tres(&it.limits, Scope::User))),
        column("MaxTRESPA MaxTRESPerAccount", "MaxTRESPA", 13, |it| shown(tres(&it.limits, Scope::Account))),
        column("MaxWallDurationPerJob", "MaxWall", 11, |it| it.limit(Scope::Job, Measure::WallMinutes)),
        column("Name", "Name", 10, |it| it.of_qos(|qos| text(&qos.name))),
        column("ParentName", "ParentName", 10, |it| it.of_association(|row| optional(&row.own.parent))),
        column("Partition", "Partition", 10, |_| BLANK),
        column("Preempt", "Preempt", 10, |it| it.of_qos(|qos| shown(qos.preempts.join(",")))),
        column("PreemptMode", "PreemptMode", 11, |it| it.of_qos(|qos| shown(preempt_mode(qos)))),
        column("Priority", "Priority", 10, |it| it.of_qos(|qos| number(qos.priority))),
        column("QOS QosLevel", "QOS", 20, |it| it.of_association(|row| shown(row.qos.join(",")))),
        column("User", "User", 10, |it| it.of_association(|row| optional(&row.own.user))),
        column("UsageFactor", "UsageFactor", 11, |it| it.of_qos(|qos| shown(format_args!("{:.6}", qos.usage_factor)))),
    ],
};

pub fn flag_names(qos: &Qos) -> String {
    QOS_FLAGS.iter().filter(|(_, flag)| qos.flags.contains(*flag)).map(|(name, _)| name).join(",")
}

pub fn preempt_mode(qos: &Qos) -> String {
    qos.preempt_mode.map_or("cluster".into(), |mode| mode.to_string().to_lowercase())
}

fn optional(name: &Option<String>) -> Value<'_> {
    name.as_deref().map_or(BLANK, text)
}

impl Line {
    fn of_association<'a>(&'a self, get: impl Fn(&'a AssociationRow) -> Value<'a>) -> Value<'a> {
        self.association.as_ref().map_or(BLANK, get)
    }

    fn of_qos<'a>(&'a self, get: impl Fn(&'a Qos) -> Value<'a>) -> Value<'a> {
        self.qos.as_ref().map_or(BLANK, get)
    }

    fn limit(&self, scope: Scope, measure: Measure) -> Value<'static> {
        self.limits.get(&Limit { scope, measure }).map_or(BLANK, |&most| shown(amount(measure, most)))
    }
}

impl Session {
    pub(super) fn list(&self, clause: &Clause) -> Outcome {
        let each = clause.with_associations || self.settings.with_associations;
        let account = if clause.tree { "Account%-20" } else { "Account" };
        let default = match clause.kind {
            Kind::Account if each => format!("{account},Description,Organization,Cluster,ParentName,User,{LIMITS}"),
            Kind::Account => "Account,Description,Organization".into(),
            Kind::User if each => format!("User,DefaultAccount,AdminLevel,Cluster,Account,Partition,{LIMITS}"),
            Kind::User => "User,DefaultAccount,AdminLevel".into(),
            Kind::Association => format!("Cluster,{account},User,Partition,{LIMITS}"),
            Kind::Cluster => format!("Cluster,{LIMITS}"),
            Kind::Qos => QOS_FORMAT.into(),
        };
        let format = clause.format.as_ref().map_or(default, |format| {
            format.split(',').map(|name| if name.eq_ignore_ascii_case("account") { account } else { name }).join(",")
        });
        let lines = match clause.kind {
            _ if !passes(&clause.clusters, Some(&self.known.cluster_name)) => Vec::new(),
            Kind::Qos => self.qos_lines(clause),
            _ => self.association_lines(clause, each),
        };
        FIELDS.print(&format, self.settings.style, &lines)
    }

    fn qos_lines(&self, clause: &Clause) -> Vec<Line> {
        let line = |qos: &Qos| Line {
            labels: (qos.description.clone(), String::new()),
            limits: qos.limits.clone(),
            qos: Some(qos.clone()),
            ..Line::default()
        };
        self.known.qos.iter().filter(|qos| passes(&clause.qos, Some(&qos.name))).map(line).collect()
    }

    fn association_lines(&self, clause: &Clause, each: bool) -> Vec<Line> {
        let all = &self.known.associations;
        let users: HashMap<_, _> = self.known.users.iter().map(|user| (&user.name, user)).collect();
        let accounts: HashMap<_, _> =
            all.iter().filter(|row| row.own.user.is_none()).map(|row| (&row.own.account, &row.own)).collect();
        let mut rows = all.iter().filter(|row| clause.selects(&row.own)).collect_vec();
        match clause.kind {
            Kind::Cluster => rows.retain(|row| row.depth == 0),
            Kind::User => {
                rows.retain(|row| row.own.user.is_some());
                rows.sort_by_key(|row| (&row.own.user, &row.own.account));
                rows.dedup_by(|left, right| !each && left.own.user == right.own.user);
            }
            Kind::Account if !clause.tree => {
                rows.sort_by_key(|row| (&row.own.account, &row.own.user));
                rows.dedup_by(|left, right| !each && left.own.account == right.own.account);
            }
            _ => {}
        }
        let line = |row: &AssociationRow| Line {
            cluster: self.known.cluster_name.clone(),
            indent: if clause.tree { row.depth } else { 0 },
            user: row.own.user.as_ref().and_then(|name| users.get(name)).map(|&user| user.clone()),
            labels: accounts
                .get(&row.own.account)
                .map(|it| (it.description.clone(), it.organization.clone()))
                .unwrap_or_default(),
            limits: row.limits.clone(),
            association: Some(row.clone()),
            qos: None,
        };
        rows.into_iter().map(line).collect()
    }
}
