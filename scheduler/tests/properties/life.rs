//! Random commands, failures and steps of the clock, with every rule judged after each.

use berth_model::*;
use fastrand::Rng;
use itertools::Itertools;

use crate::generate;
use crate::judge::{Cause, Judge};
use crate::seeds::{for_seeds, one_in, pick, trace};
use crate::site::{Site, user};

const STEPS: u32 = 70;
/// More than the jobs and reservations of one life can cause in one wait.
const MOST_EVENTS_IN_A_WAIT: u32 = 2000;

struct Life<'a> {
    rng: &'a mut Rng,
    site: Site,
    judge: Judge,
    created: u32,
}

#[test]
fn the_rules_hold_after_every_step() {
    for_seeds(60, |rng| {
        let mut life = Life::new(rng);
        for _ in 0..STEPS {
            if one_in(life.rng, 40) { life.go_without_a_leader() } else { life.step() }
        }
    });
}

#[test]
fn every_pair_of_flags_keeps_the_rules() {
    fn pairs() -> Vec<Vec<&'static str>> {
        generate::FLAGS.into_iter().combinations_with_replacement(2).collect()
    }
    for_seeds(pairs().len() as u64, |rng| {
        let pair = pairs().into_iter().cycle().nth(rng.get_seed() as usize).unwrap();
        let mut life = Life::new(rng);
        let demand = match pair.contains(&"PART_NODES") {
            true => "Nodes=ALL PartitionName=small",
            false => pick(life.rng, &["NodeCnt=1", "NodeCnt=2", "CoreCnt=3"]),
        };
        life.create(&format!("StartTime=now Duration=30 Users=ada,bob {demand} Flags={}", pair.join(",")), false);
        if !life.names().is_empty() {
            (0..6).for_each(|_| life.submit());
            (0..4).for_each(|_| life.step());
            life.wait(Span::minutes(65));
        }
    });
}

#[test]
fn reserved_and_used_hours_are_what_a_bystander_measures() {
    for_seeds(40, |rng| {
        let mut life = Life::new(rng);
        (0..STEPS).for_each(|_| life.step());
        let query = Query::ReservationUsage { name: None, window: Window::new(Time::EPOCH, Time::NEVER) };
        let Answer::ReservationUsage(rows) = life.site.ask(query) else { panic!() };
        for (name, (reserved, used)) in &life.judge.hours {
            let rows = || rows.iter().filter(|row| row.reservation == *name);
            let told_reserved: f64 = rows().map(|row| row.reserved_node_hours).sum();
            let told_used: f64 = rows().map(|row| row.used_node_hours).sum();
            assert!((told_reserved - reserved).abs() < 0.002, "{name} reserved {reserved}, not {told_reserved}");
            assert!((told_used - used).abs() < 0.002, "{name} used {used}, not {told_used}");
        }
    });
}

#[test]
fn a_restart_after_any_step_changes_nothing() {
    for_seeds(25, |rng| {
        let mut life = Life::new(rng);
        for _ in 0..STEPS {
            life.step();
            life.restart();
        }
    });
}

impl Life<'_> {
    fn new(rng: &mut Rng) -> Life<'_> {
        let site = generate::site(rng);
        Life { judge: Judge::new(&site), site, rng, created: 0 }
    }

    fn step(&mut self) {
        match self.rng.u32(..100) {
            0..15 => {
                let (words, test_only) = (generate::reservation(self.rng), one_in(self.rng, 15));
                self.create(&words, test_only);
            }
            15..28 => self.edit(),
            28..65 => self.submit(),
            65..71 => self.act_on_a_job(),
            71..78 => self.disturb_a_node(),
            78..81 => self.restart(),
            81..83 => self.ask_why(),
            _ => {
                let seconds = pick(self.rng, &[1, 20, 61, 300, 600, 900, 1800, 3600]);
                self.wait(Span::seconds(seconds));
            }
        }
    }

    fn names(&self) -> Vec<String> {
        self.judge.after.reservations.values().map(|reservation| reservation.name.clone()).collect()
    }

    fn show(&self, step: impl FnOnce() -> String) {
        trace(|| format!("{} {}", self.site.show(self.site.now()), step()));
    }

    fn observe(&mut self, cause: Cause) {
        self.site.cluster.settle();
        self.judge.observe(&mut self.site, cause);
    }

    /// A refusal, like a trial, must change nothing.
    fn run(&mut self, words: &str, command: Command, cause: Cause) {
        let before: Vec<Record> = self.site.cluster.store.records().collect();
        let reply = self.site.run(command);
        self.show(|| match &reply {
            Ok(Reply::Reserved { name, .. }) => format!(
                "{words} -> {:?}",
                self.site.cluster.core.state().reservation_named(name).map(|new| &new.claims)
            ),
            Ok(_) => format!("{words} -> done"),
            Err(refusal) => format!("{words} -> {refusal}"),
        });
        if matches!(reply, Err(_) | Ok(Reply::WouldReserve(_))) {
            assert!(self.site.cluster.store.records().eq(before), "{reply:?} changed something");
        }
        self.observe(cause);
    }

    fn create(&mut self, words: &str, test_only: bool) {
        self.created += 1;
        let words = format!("Res=r{} {words}", self.created);
        let command = Command::CreateReservation { edit: self.site.edit(&words), test_only };
        self.run(&format!("create {words}"), command, Cause::Routine);
    }

    fn edit(&mut self) {
        let Some(name) = self.rng.choice(self.names()) else { return };
        let forced = one_in(self.rng, 4);
        let cause = Cause::Edit { of: self.judge.after.named(&name).unwrap().id, forced };
        if one_in(self.rng, 8) {
            return self.run(&format!("delete {name}"), Command::DeleteReservation(name), cause);
        }
        let words = format!("Res={name} {}{}", generate::update(self.rng), if forced { " Force=yes" } else { "" });
        let command = Command::UpdateReservation { edit: self.site.edit(&words), test_only: one_in(self.rng, 15) };
        self.run(&format!("update {words}"), command, cause);
    }

    fn submit(&mut self) {
        let names = self.names();
        let job = generate::submission(self.rng, &names);
        let outcome = self.site.try_submit(job.clone());
        self.show(|| {
            let JobSpec { time_limit, time_min, reservations, any_reservation, shape, .. } = &job.submission.spec;
            let minutes = [time_limit, time_min].map(|span| span.map(|span| span.as_seconds() / 60));
            let Shape { nodes, tasks, cpus_per_task, exclusive, memory, gpus, required_nodes, licenses, .. } = shape;
            let size = (nodes, tasks, cpus_per_task, exclusive, memory, gpus, required_nodes, licenses);
            format!("{} submits {minutes:?} {reservations:?} {any_reservation} {size:?} -> {outcome:?}", job.user.user)
        });
        self.observe(Cause::Routine);
    }

    fn act_on_a_job(&mut self) {
        let Some(&id) = self.rng.choice(self.judge.after.jobs.keys()) else { return };
        let actions = [
            JobAction::Cancel,
            JobAction::Hold { as_user: true },
            JobAction::Release,
            JobAction::Requeue { hold: false },
        ];
        let action = pick(self.rng, &actions);
        let words = format!("{action:?} {id}");
        let filter = Box::new(JobFilter { jobs: vec![id.into()], ..JobFilter::default() });
        self.run(&words, Command::Jobs(filter, action), Cause::Routine);
    }

    fn disturb_a_node(&mut self) {
        let name = generate::node(self.rng);
        let (node, cluster) = (self.site.node(&name), &mut self.site.cluster);
        let reachable = cluster.agents.is_reachable(node);
        self.judge.unsettled.insert(node, cluster.now() + Span::minutes(1));
        if !reachable {
            cluster.connect(node);
            self.show(|| format!("{name} connects"));
        } else if one_in(self.rng, 5) {
            cluster.disconnect(node);
            self.judge.unsettled.insert(node, Time::NEVER);
            self.show(|| format!("{name} is cut off"));
        } else {
            let failure = pick(self.rng, &[NodeTransition::Drain, NodeTransition::Down]);
            let state =
                if self.judge.after.nodes[node.index()].in_service() { failure } else { NodeTransition::Resume };
            let update = NodeUpdate { state: Some(state), reason: Some("test".into()), ..NodeUpdate::default() };
            return self.run(
                &format!("{state:?} {name}"),
                Command::UpdateNodes { names: vec![name], update },
                Cause::Routine,
            );
        }
        self.observe(Cause::Routine);
    }

    fn restart(&mut self) {
        // A reservation looks for a spare a moment after a job has ended, and a new leader looks at once.
        let looks =
            |reservation: &Reservation| reservation.degraded.is_some() || reservation.has(ReservationFlags::REPLACE);
        let last_change = |life: &Life| life.site.cluster.core.state().clock();
        while self.judge.after.reservations.values().any(|reservation| looks(reservation))
            && self.site.now() < last_change(self) + Span::seconds(3)
        {
            self.wait(Span::seconds(3));
        }
        let before = self.judge.after.clone();
        self.show(|| "restart".into());
        self.site.cluster.change_leader();
        self.observe(Cause::Routine);
        let after = &self.judge.after;
        // A modelled agent tells of a launch only with its next news, or when it registers.
        let gist =
            |job: &Job| Job { run: job.run.clone().map(|run| Box::new(Run { launched: None, ..*run })), ..job.clone() };
        before.jobs.values().for_each(|job| assert_eq!(gist(job), gist(&after.jobs[&job.id])));
        assert_eq!((&before.reservations, &before.occurrences), (&after.reservations, &after.occurrences));
        assert_eq!((before.jobs.len(), &before.nodes), (after.jobs.len(), &after.nodes));
    }

    fn go_without_a_leader(&mut self) {
        let length = Span::minutes(pick(self.rng, &[1, 10, 70, 1500]));
        self.site.cluster.jump_to(self.site.now() + length);
        self.show(|| "a leader after an outage".into());
        self.site.cluster.change_leader();
        self.judge.unsettled.values_mut().for_each(|until| *until = *until + length);
        self.observe(Cause::Outage);
    }

    fn ask_why(&mut self) {
        let state = &self.judge.after;
        let jobs = state.jobs.keys().map(|&id| Query::WhyJob(id.into()));
        let nodes = state.nodes.iter().map(|node| Query::WhyNode(node.def.name.clone()));
        for query in jobs.chain(nodes).chain(self.names().into_iter().map(Query::WhyReservation)) {
            let answer = self.site.cluster.query(&user("ada"), query.clone());
            assert!(matches!(&answer, Ok(Answer::Why(why)) if !why.sentences.is_empty()), "{query:?}: {answer:?}");
        }
    }

    fn wait(&mut self, length: Span) {
        let until = self.site.now() + length;
        for _ in 0..MOST_EVENTS_IN_A_WAIT {
            self.site.cluster.jump_to(self.site.cluster.next_event().min(until));
            self.observe(Cause::Routine);
            if self.site.now() == until {
                return self.show(|| "waited".into());
            }
        }
        panic!("the scheduler wakes all the time");
    }
}
