apiVersion: v2
name: berth
description: A replicated batch scheduler for HPC clusters that speaks Slurm's commands
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
keywords: [hpc, batch, scheduler, slurm]
