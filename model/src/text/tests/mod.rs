mod examples;
mod properties;

use std::sync::Arc;

use jiff::tz::TimeZone;

use crate::*;

fn stockholm() -> TimeZone {
    TimeZone::get("Europe/Stockholm").unwrap()
}

/// Monday 2027-03-01T13:00:00 in Stockholm.
const NOW: Time = Time::from_unix(1_803_902_400);

fn array_task() -> Job {
    let extent = ArrayExtent { min: 1, max: 3, step: 1, count: 3 };
    Job {
        id: JobId(10),
        owner: Arc::new(Identity::root()),
        spec: Arc::new(JobSpec { name: "fit".into(), work_dir: "/home".into(), ..JobSpec::default() }),
        array: Some(Box::new(ArrayPart {
            array_id: JobId(9),
            tasks: TaskSet::single(1),
            throttle: None,
            extent,
            failure: None,
        })),
        submitted: NOW,
        begin: NOW,
        deadline: None,
        dependency: Dependency::default(),
        hold: None,
        attempts: 0,
        restarts: 0,
        node_failures: 0,
        run: None,
        end: None,
        keeps_alive: Default::default(),
        trace: None,
    }
}
