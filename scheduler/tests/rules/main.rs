//! The scheduler's rules, tested on the virtual clock.

mod accounts;
mod corners;
mod deep_queues;
mod dependencies;
mod five_cases;
mod job_changes;
mod jobs;
mod limits;
mod preemption;
mod priority;
mod replay;
mod reservations;
mod site;
mod updates;
