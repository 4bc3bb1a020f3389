"""A local cluster beside a real Jaeger, promtool and Chromium. Started by `run`, whose namespaces end all of them."""

import json
import os
import re
import signal
import subprocess
import tempfile
import unittest
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

import relay
from processes import WORK, run, wait_for

CLUSTER = WORK / "cluster"
DEPLOY = Path("deploy").resolve()
PICTURES = Path(os.environ.get("PICTURES", WORK)).resolve()
JAEGER = "http://127.0.0.1:16686"
SECRET = "not-for-any-span"


def setUpModule() -> None:
    os.chdir(WORK)
    with open("jaeger.log", "w") as log:
        os.posix_spawnp(
            "jaeger-all-in-one",
            ["jaeger-all-in-one", "--collector.zipkin.host-port=127.0.0.1:9411"],
            os.environ,
            file_actions=[(os.POSIX_SPAWN_DUP2, log.fileno(), 2)],
        )
    wait_for("Jaeger", lambda: fetch(JAEGER))
    os.environ.update(
        OTEL_EXPORTER_OTLP_ENDPOINT=relay.start("http://127.0.0.1:9411/api/v2/spans"),
        OTEL_EXPORTER_OTLP_PROTOCOL="http/json",
        OTEL_BSP_SCHEDULE_DELAY="100",
    )
    hook = WORK / "hook"
    hook.write_text("#!/bin/sh\nsleep 0.7\n")
    hook.chmod(0o755)
    run("berth", "up", CLUSTER, "--set", f"Prolog={hook}", "--set", f"Epilog={hook}")
    settings = run("sh", "-c", 'eval "$(berth env "$0")" && env -0', CLUSTER)
    os.environ.update(re.findall(r"([^=\0]+)=([^\0]*)\0", settings))


def fetch(url: str) -> str:
    with urllib.request.urlopen(url, timeout=30) as response:
        return response.read().decode()


def submit(*options: str) -> str:
    return run("sbatch", "--parsable", "--time=10", *options)


def reserve(name: str, *settings: str) -> None:
    run("scontrol", "create", "reservation", f"ReservationName={name}", "Users=root", *settings)


def wait_for_state(job: str, state: str) -> None:
    wait_for(f"job {job} to be {state}", lambda: f"JobState={state}" in run("scontrol", "show", "job", job))


def pid_of(daemon: str) -> int:
    return int((CLUSTER / "run" / f"{daemon}.pid").read_text())


def leader() -> str:
    return next(member["name"] for member in controllers() if member["role"] == "leader")


def controllers() -> list[dict[str, Any]]:
    return json.loads(run("berth", "status", "--json"))["controllers"]


def spans_of(trace: str) -> list[dict[str, Any]]:
    """Each with its tags as a dictionary, and with its service."""
    found = json.loads(fetch(f"{JAEGER}/api/traces/{trace}"))["data"][0]
    return [
        span
        | {"tags": {tag["key"]: tag["value"] for tag in span["tags"]}}
        | {"service": found["processes"][span["processID"]]["serviceName"]}
        for span in found["spans"]
    ]


def wait_for_span(trace: str, name: str) -> None:
    wait_for(f"a {name} span", lambda: any(span["operationName"] == name for span in spans_of(trace)))


def search(**tags: str) -> list[str]:
    query = urllib.parse.urlencode({"service": "berth-controller", "tags": json.dumps(tags)})
    return [trace["traceID"] for trace in json.loads(fetch(f"{JAEGER}/api/traces?{query}"))["data"]]


def trace_of(*subject: str) -> str:
    return re.findall(r"Trace: (\w{32})", run("berth", "why", *subject))[0]


def browse(url: str, picture: str, size: str) -> str:
    """Returns the document as it is once its scripts have run."""
    quiet = ["--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    return run(
        *["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-quic", "--hide-scrollbars", *quiet],
        f"--user-data-dir={tempfile.mkdtemp(dir=WORK)}",
        *[
            "--virtual-time-budget=4000",
            f"--window-size={size}",
            f"--screenshot={PICTURES / picture}",
            "--dump-dom",
            url,
        ],
    )


class Traces(unittest.TestCase):
    def test_a_job_has_one_whole_trace_although_its_leader_dies(self) -> None:
        caller = "4bf92f3577b34da6a3ce929d0e0e4736"
        reserve("course", "StartTime=now+3", "Duration=30", "Nodes=n1")
        job = run(
            *["env", f"TRACEPARENT=00-{caller}-00f067aa0ba902b7-01", f"TOKEN={SECRET}", "sbatch", "--parsable"],
            *["--hold", "--time=10", "--reservation=course"],
            f"--wrap=echo $TRACEPARENT; : {SECRET}; until test -e go; do sleep 0.1; done",
        )
        wait_for_span(caller, "submit")
        run("scontrol", "release", job)
        output = WORK / f"slurm-{job}.out"
        self.assertIn(caller, wait_for("the job's output", output.read_text))
        self.assertEqual(trace_of("job", job), caller)

        first = leader()
        os.kill(pid_of(first), signal.SIGKILL)
        wait_for("another leader", lambda: leader() != first)
        (WORK / "go").touch()
        wait_for_span(caller, "job")
        run("berth", "up", CLUSTER)

        spans = spans_of(caller)
        named = {span["operationName"]: span for span in spans}
        phases = [named[name] for name in ("wait", "placement", "launch", "prolog", "run", "epilog", "release")]
        self.assertEqual(phases, sorted(phases, key=lambda span: span["startTime"]))
        self.assertAlmostEqual(sum(span["duration"] for span in phases), named["job"]["duration"], delta=1000)
        self.assertGreaterEqual(min(named["prolog"]["duration"], named["epilog"]["duration"]), 700_000)
        self.assertLessEqual({"submit", "JobHeldUser"}, set(named))
        self.assertTrue(any("commit" in name for name in named), list(named))
        self.assertEqual({span["service"] for span in spans}, {"berth-agent", "berth-controller"})
        self.assertNotEqual(named["job"]["tags"]["instance"], first)
        parents = {reference["spanID"] for span in spans for reference in span["references"]}
        self.assertEqual(parents - {span["spanID"] for span in spans}, {"00f067aa0ba902b7"})
        self.assertNotIn(SECRET, json.dumps(spans))

        self.assertEqual(search(job=job, user="root", node="n1", reservation="course"), [caller])
        self.assertIn("epilog", browse(f"{JAEGER}/trace/{caller}", "trace.png", "1400,640"))

    def test_a_purged_reservation_has_a_trace(self) -> None:
        reserve("idle", "StartTime=now", "Duration=30", "Nodes=n2", "Flags=PURGE_COMP=00:00:03")
        [trace] = wait_for("its trace", lambda: search(reservation="idle", ending="purged"))
        self.assertEqual(trace_of("reservation", "idle"), trace)
        self.assertEqual({span["operationName"] for span in spans_of(trace)}, {"occurrence", "idle", "purge"})


class Metrics(unittest.TestCase):
    def test_promtool_accepts_them_and_they_are_what_the_rules_and_the_dashboard_ask_for(self) -> None:
        reserve("brief", "StartTime=now", "Duration=30", "Nodes=n3")
        submit("--wait", "--reservation=brief", "--wrap=true")
        run("scontrol", "delete", "ReservationName=brief")
        arguments = Path(f"/proc/{pid_of(leader())}/cmdline").read_text().split("\0")
        url = f"http://{arguments[arguments.index('--http-listen') + 1]}/metrics"
        # Counts follow a moment after the reply.
        wait_for("the reservation's end to be counted", lambda: "berth_reservations_ended_total{" in fetch(url))
        metrics = fetch(url)
        run("promtool", "check", "metrics", stdin=metrics)

        panels = json.loads((DEPLOY / "dashboard.json").read_text())["panels"]
        queries = [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]
        rules = [{"record": f"panel:{number}", "expr": query} for number, query in enumerate(queries)]
        Path("panels.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
        run("promtool", "check", "rules", "panels.yaml", DEPLOY / "alerts.yaml")
        run("promtool", "test", "rules", DEPLOY.parent / "tests/deploy/alerts-test.yaml")

        asked = "\n".join([*queries, (DEPLOY / "alerts.yaml").read_text()])
        served = re.findall(r"^berth_\w+", metrics, re.MULTILINE)
        self.assertEqual(set(re.findall(r"berth_\w+", asked)) - set(served), set())
        for state in re.findall(r'berth_nodes\{state=~"(.*?)"', asked)[0].split("|"):
            self.assertIn(f'berth_nodes{{state="{state}"}}', metrics)


class Page(unittest.TestCase):
    def test_a_jobs_name_stays_text_and_a_link_works_once(self) -> None:
        name = "<script>document.title='run'</script><img src=x>"
        reserve("upgrade", "StartTime=now+2hours", "Duration=120", "Nodes=n[3-4]")
        self.addCleanup(run, "scontrol", "delete", "ReservationName=upgrade")
        job = submit(f"--job-name={name}", "--nodelist=n4", "--time=90", "--wrap=sleep 600")
        self.addCleanup(run, "scancel", job)
        wait_for_state(job, "RUNNING")
        with subprocess.Popen(["berth", "web"], stdout=subprocess.PIPE, text=True) as web:
            try:
                assert web.stdout
                link = web.stdout.readline().strip()
                page = browse(f"{link}#subject=job&name={job}", "page.png", "1400,900")
                second_time = browse(link, "page-refused.png", "1400,900")
            finally:
                web.terminate()
        self.assertIn(">&lt;script&gt;document.title='run'&lt;/script&gt;&lt;img src=x&gt;<", page)
        self.assertNotIn("<title>run", page)
        self.assertIn("upgrade", page)
        self.assertIn(f"/trace/{trace_of('job', job)}", page)
        self.assertNotIn("upgrade", second_time)


if __name__ == "__main__":
    unittest.main()
