//! The scheduler's rules, tested on the virtual clock.

mod corners;
mod five_cases;
mod jobs;
mod reservations;
mod site;
