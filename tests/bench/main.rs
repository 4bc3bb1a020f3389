//! `make bench`: Berth and Slurm in turn on this machine, each on fresh clusters of 4 nodes with 16 pretend CPUs.
//!
//! Berth runs three controllers, with fsync and TLS on. Slurm runs with each profile that is a candidate for the
//! measure, and its best median is the one that is reported.

mod every_command;
mod floors;
mod large_site;
mod many_agents;
mod report;
mod restart;
mod scenarios;
mod site;

use std::time::{Duration, Instant};

use clap::Parser;
use clap::builder::PossibleValuesParser;

use report::Results;
use scenarios::{SCENARIOS, Scale};
use site::{Site, System};

/// A system that has spent this long on a workload gets no further round of it.
const LONG_ENOUGH: Duration = Duration::from_secs(25);

/// Measures Berth beside Slurm
#[derive(Parser)]
struct Options {
    /// What to measure [default: everything]
    #[arg(value_parser = PossibleValuesParser::new(SCENARIOS.iter().map(|scenario| scenario.name).chain([large_site::NAME])))]
    names: Vec<String>,
    /// A tenth of the work and one round, to see that it runs
    #[arg(long)]
    quick: bool,
    /// Leave Slurm out
    #[arg(long)]
    berth_only: bool,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let scale = Scale { divisor: if options.quick { 10 } else { 1 } };
    let is_chosen = |name: &str| options.names.is_empty() || options.names.iter().any(|chosen| chosen == name);
    println!(
        "{}\n\nEach figure is a median, with the tenth and ninetieth percentiles in brackets.\n",
        floors::measure(scale)?
    );
    print!("{}", report::heading());
    let mut failures = 0;
    let mut record = |results: &mut Results, what: &str, system, outcome: anyhow::Result<_>| match outcome {
        Ok(samples) => results.add(system, samples),
        Err(error) => {
            eprintln!("{what} failed on {system}: {error:#}");
            failures += 1;
        }
    };
    for scenario in SCENARIOS.iter().filter(|scenario| is_chosen(scenario.name)) {
        let rivals = scenario.rivals.iter().filter(|rival| !options.berth_only || rival.is_berth());
        let mut systems: Vec<_> = [&System::Berth].into_iter().chain(rivals).map(|&it| (it, Duration::ZERO)).collect();
        let mut results = Results::default();
        for _ in 0..if options.quick { 1 } else { scenario.rounds } {
            for (system, spent) in systems.iter_mut().filter(|(_, spent)| *spent < LONG_ENOUGH) {
                let began = Instant::now();
                let outcome = Site::start(*system).and_then(|site| (scenario.run)(&site, scale));
                record(&mut results, scenario.name, *system, outcome);
                *spent += began.elapsed();
            }
        }
        print!("{results}");
    }
    if is_chosen(large_site::NAME) {
        let mut results = Results::default();
        record(&mut results, large_site::NAME, System::Berth, large_site::run(scale));
        print!("{results}");
    }
    if options.quick {
        println!("\nThis was a quick run: the workloads are a tenth of what their names say.");
    }
    anyhow::ensure!(failures == 0, "{failures} runs failed, and their figures are missing");
    Ok(())
}
