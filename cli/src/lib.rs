//! The berth command, which also answers to Slurm's command names.

pub mod slurm;
