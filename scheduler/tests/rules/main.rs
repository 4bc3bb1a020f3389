//! The scheduler's rules, tested on the virtual clock.

mod accounts;
mod corners;
mod deep_queues;
mod five_cases;
mod jobs;
mod limits;
mod preemption;
mod priority;
mod reservations;
mod site;
mod updates;
