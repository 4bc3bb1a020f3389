//! `make bench`: Berth and Slurm in turn on this machine, each on fresh clusters of 4 nodes with 16 pretend CPUs.
//!
//! Berth runs three controllers, with fsync and TLS on. Slurm runs with each profile that is a candidate for the
//! measure, and its best median is the one that is reported.

mod every_command;
mod floors;
mod large_site;
mod many_agents;
mod report;
mod scenarios;
mod site;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use report::Results;
use scenarios::{SCENARIOS, Scale};
use site::{Site, System};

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
    let floors = floors::measure(scale)?;
    let (mut results, mut failures) = (Results::default(), 0);
    let mut record = |system, outcome: anyhow::Result<_>| match outcome {
        Ok(samples) => results.add(system, samples),
        Err(error) => {
            eprintln!("  failed: {error:#}");
            failures += 1;
        }
    };
    for scenario in SCENARIOS.iter().filter(|scenario| is_chosen(scenario.name)) {
        let rivals = scenario.rivals.iter().filter(|rival| !options.berth_only || rival.is_berth());
        let rounds = if options.quick { 1 } else { scenario.rounds };
        for round in 1..=rounds {
            for &system in [&System::Berth].into_iter().chain(rivals.clone()) {
                eprintln!("{}, round {round} of {rounds}: {system}", scenario.name);
                record(system, Site::start(system).and_then(|site| (scenario.run)(&site, scale)));
            }
        }
    }
    if is_chosen(large_site::NAME) {
        eprintln!("{}", large_site::NAME);
        record(System::Berth, large_site::run(scale));
    }
    println!("\n{results}\n{floors}");
    if options.quick {
        println!("\nThis was a quick run: the workloads are a tenth of what their names say.");
    }
    anyhow::ensure!(failures == 0, "{failures} runs failed, and their figures are missing");
    Ok(())
}
