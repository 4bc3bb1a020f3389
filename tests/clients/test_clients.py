"""Real workloads through submitit, dask-jobqueue and Snakemake. `run` provides the tools and the cluster."""

import getpass
import json
import os
import signal
import subprocess
import time
import unittest
from collections.abc import Callable
from pathlib import Path

import submitit
from dask.distributed import Client
from dask_jobqueue import SLURMCluster


def run(line: str) -> str:
    return subprocess.run(line, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def wait_until(condition: Callable[[], bool]) -> None:
    give_up = time.monotonic() + 120
    while not condition():
        if time.monotonic() > give_up:
            raise TimeoutError(run("sacct"))
        time.sleep(0.2)


def leader() -> str:
    members = json.loads(run("berth status --json"))["controllers"]
    return next(member["name"] for member in members if member["role"] == "leader")


def square_in_job(number: int) -> tuple[int, str]:
    return number * number, os.environ.get("SLURM_JOB_RESERVATION", "")


class Resumable:
    """Stalls in its first attempt, so it can only finish by way of a checkpoint."""

    def __init__(self) -> None:
        self.progress = 0

    def __call__(self) -> tuple[int, str]:
        self.progress += 1
        while self.progress == 1:
            time.sleep(0.1)
        return self.progress, os.environ["SLURM_RESTART_COUNT"]

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        return submitit.helpers.DelayedSubmission(self)


class Clients(unittest.TestCase):
    def test_submitit_runs_an_array(self) -> None:
        executor = submitit.AutoExecutor(folder="submitit", cluster="slurm")
        executor.update_parameters(timeout_min=5, slurm_array_parallelism=2)
        jobs = executor.map_array(square_in_job, range(5))
        self.assertEqual([job.result()[0] for job in jobs], [0, 1, 4, 9, 16])
        wait_until(lambda: all(job.get_info(mode="force")["State"] == "COMPLETED" for job in jobs))

    def test_submitit_checkpoints_and_requeues_at_the_warning_signal(self) -> None:
        executor = submitit.AutoExecutor(folder="submitit", cluster="slurm")
        executor.update_parameters(timeout_min=1, slurm_signal_delay_s=45)
        job = executor.submit(Resumable())
        self.assertEqual(job.result(), (2, "1"))

    def test_dask_scales_in_a_magnetic_reservation_through_a_leader_kill(self) -> None:
        run(f"scontrol create res=dask StartTime=now Duration=30 Nodes=n3 Users={getpass.getuser()} Flags=MAGNETIC")
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        workers = ["--host 127.0.0.1", "--dashboard-address 127.0.0.1:0"]
        with (
            SLURMCluster(
                cores=1, memory="500MB", walltime="00:10:00", scheduler_options=loopback, worker_extra_args=workers
            ) as cluster,
            Client(cluster) as client,
        ):
            cluster.scale(jobs=1)
            client.wait_for_workers(1, timeout=120)
            killed = leader()
            os.kill(int(Path(f"cluster/run/{killed}.pid").read_text()), signal.SIGKILL)
            wait_until(lambda: run("sinfo -h -n n3 -o %T") == "mixed")
            cluster.scale(jobs=2)
            client.wait_for_workers(2, timeout=120)
            self.assertNotEqual(leader(), killed)

            results = client.gather(client.map(square_in_job, range(100)))
            self.assertEqual(results, [(number * number, "dask") for number in range(100)])
            self.assertEqual(run("squeue -h -n dask-worker -o '%T %v %N'").splitlines(), ["RUNNING dask n3"] * 2)
            cluster.scale(jobs=0)
            wait_until(lambda: run("squeue -h -n dask-worker") == "")
        run("scontrol delete res=dask && berth up cluster")

    def test_snakemake_runs_a_workflow_and_reports_the_rule_that_fails(self) -> None:
        options = "--executor slurm --jobs 4 --keep-going --slurm-init-seconds-before-status-checks 2"
        defaults = "--default-resources runtime=5 mem_mb=500"
        command = [
            "snakemake",
            "--snakefile",
            str(Path(__file__).with_name("Snakefile")),
            *f"{options} {defaults}".split(),
        ]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertIn("Error in rule broken", done.stderr)
        self.assertIn("SLURM status is: 'FAILED'", done.stderr)
        self.assertTrue(Path("sum.txt").exists(), done.stderr)
        self.assertEqual(Path("sum.txt").read_text(), "13 2\n")
