//! A wrong clock that no majority can overrule.

use berth_model::{Answer, Command, Query, Span};
use berth_protocol::now;

use crate::cluster::{CONTROLLERS, Cluster, Options, wait_until};
use crate::workload::job;

#[test]
fn a_leader_says_that_time_stands_still_after_all_clocks_were_ahead() {
    let cluster = Cluster::start(Options::default());
    let step_all = |by| CONTROLLERS.into_iter().for_each(|name| cluster.host(name).dials.step_clock(by));
    let mut client = cluster.client("login1");
    step_all(Span::days(1));
    // The members remember each other's clocks for a moment, so the step may be overruled at first.
    let logged_ahead = wait_until(|| {
        client.command(Command::Submit(job("true"))).ok()?;
        let listing = client.query(Query::Jobs { filter: Box::default(), with_steps: false });
        let Ok(Answer::Jobs(rows)) = listing else { return None };
        rows.iter().any(|row| row.job.submitted > now() + Span::hours(1)).then_some(())
    });
    logged_ahead.expect("the step reaches the log");
    step_all(Span::ZERO);
    let said = || CONTROLLERS.into_iter().find(|name| cluster.log(name).contains("time stands still"));
    assert!(wait_until(said).is_some());
}
