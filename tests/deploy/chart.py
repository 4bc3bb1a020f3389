"""One release's life on a real Kubernetes, step by step, with jobs submitted throughout. Started by `sandbox`."""

import json
import subprocess
import unittest
from pathlib import Path
from typing import Any

from processes import PATIENCE, WORK, CommandFailed, run, wait_for

CHART = "helm/berth"
TIMEOUT = f"--timeout={PATIENCE}s"
SHARED = WORK / "shared"
CONTROLLERS = "--selector=app.kubernetes.io/instance=berth,app.kubernetes.io/component=controller"
SHARED_VOLUME = {
    "extraVolumes": [{"name": "shared", "hostPath": {"path": str(SHARED)}}],
    "extraVolumeMounts": [{"name": "shared", "mountPath": "/shared"}],
}
VALUES = {
    "image": {"repository": "localhost/berth", "tag": "test"},
    "agent": {**SHARED_VOLUME, "spoolHostPath": str(WORK / "spools")},
    "login": SHARED_VOLUME,
}
SUBMITTER = """
for _ in $(seq 5000); do
    test -e /shared/stop && break
    sbatch --parsable -t 1 -o /dev/null --wrap 'echo $SLURM_JOB_ID >>/shared/ran' >>/shared/acknowledged 2>said ||
        { echo "status $?"; cat said; } >>/shared/errors
    sleep 0.3
done
"""


def setUpModule() -> None:
    for image in ("pause", "berth"):
        run("ctr", "-n", "k8s.io", "images", "import", WORK / f"{image}.tar")
    SHARED.mkdir()
    (SHARED / "errors").touch()
    (WORK / "values.json").write_text(json.dumps(VALUES))
    on_this_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    for number in range(8):
        path = WORK / f"volume-{number}"
        path.mkdir()
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "20Gi"},
            "local": {"path": str(path)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_this_node]}},
        }
        volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": path.name}, "spec": spec}
        run("kubectl", "create", "--filename=-", stdin=json.dumps(volume))


def tearDownModule() -> None:
    (WORK / "pods.txt").write_text(run("kubectl", "describe", "pods"))
    logs = ["kubectl", "logs", "--selector=app.kubernetes.io/name=berth", "--prefix", "--tail=-1", "--ignore-errors"]
    (WORK / "pods.log").write_text(run(*logs))


def login(script: str) -> str:
    return run("kubectl", "exec", "deploy/berth-login", "--", "sh", "-ec", script)


def upgrade(*settings: str) -> str:
    return run("helm", "upgrade", "berth", CHART, "--reuse-values", *settings)


def members() -> dict[str, dict[str, Any]]:
    return {member["name"]: member for member in json.loads(login("berth members list --json"))}


def wait_for_voters(count: int) -> dict[str, dict[str, Any]]:
    def settled() -> dict[str, dict[str, Any]]:
        found = members()
        sound = all(member["responding"] and member["role"] != "learner" for member in found.values())
        return found if sound and list(found) == [f"berth-controller-{n}" for n in range(count)] else {}

    run("kubectl", "rollout", "status", "statefulset/berth-controller", TIMEOUT)
    return wait_for(f"{count} voters", settled)


def leader() -> str:
    return next(name for name, member in members().items() if member["role"] == "leader")


def pod_ids(selector: str) -> set[str]:
    return set(run("kubectl", "get", "pods", selector, "--output=jsonpath={.items[*].metadata.uid}").split())


def delete_pods(selector: str) -> None:
    """kubectl's own wait goes by name, and can hang on a pod that has been made again already."""
    old = pod_ids(selector)
    run("kubectl", "delete", "pods", selector, "--wait=false")
    wait_for("the pods to go", lambda: not pod_ids(selector) & old)


def certificates() -> str:
    names = ["berth-ca", "berth-controller-tls", "berth-agent-tls"]
    return run("kubectl", "get", "secrets", *names, "--output=jsonpath={.items[*].data}")


def lines(name: str) -> list[str]:
    return (SHARED / name).read_text().split()


class Release(unittest.TestCase):
    submitter: subprocess.Popen[bytes]

    def wait_for_more_jobs(self) -> None:
        before = len(wait_for("a first job", lambda: lines("ran")))
        wait_for("more jobs to run", lambda: len(lines("ran")) >= before + 3)
        self.assertEqual((SHARED / "errors").read_text(), "")

    def test_01_bad_values_are_refused_and_optional_parts_are_valid(self) -> None:
        for setting in ("controller.replicas=4", "controler.replicas=3", "tls.source=existing", "agent.enabled=yes"):
            with self.subTest(setting), self.assertRaisesRegex(CommandFailed, "schema"):
                run("helm", "template", CHART, "--set", setting)
        parts = "jaeger.enabled=true,networkPolicy.enabled=true,controller.expose.enabled=true"
        manifests = run("helm", "template", CHART, "--set", f"{parts},controller.antiAffinity=required")
        run("kubectl", "create", "--dry-run=server", "--validate=strict", "--filename=-", stdin=manifests)
        # This cluster lacks their custom resources.
        manifests = run("helm", "template", CHART, "--set", "serviceMonitor.enabled=true,tls.source=cert-manager")
        self.assertEqual([manifests.count(f"\nkind: {kind}\n") for kind in ("ServiceMonitor", "Certificate")], [1, 3])

    def test_02_install_and_helm_test(self) -> None:
        run("helm", "install", "berth", CHART, "--values", WORK / "values.json", "--wait", TIMEOUT)
        wait_for_voters(3)
        self.assertIn("Submitted batch job", run("helm", "test", "berth", "--logs", TIMEOUT))
        self.assertEqual(run("kubectl", "exec", "berth-controller-0", "--", "id", "-u"), "64030")
        Release.submitter = subprocess.Popen(["kubectl", "exec", "deploy/berth-login", "--", "sh", "-c", SUBMITTER])
        self.wait_for_more_jobs()

    def test_03_a_job_runs_in_a_reservation_and_cannot_read_the_agents_key(self) -> None:
        terms = "StartTime=now Duration=10 Nodes=node1 Users=nobody Flags=IGNORE_JOBS"
        login(f"scontrol create reservation ReservationName=course {terms}")
        script = "echo $SLURM_JOB_RESERVATION $(id -un); test -r /etc/berth/tls/tls.key || echo unreadable"
        output = login(f"runuser -u nobody -- srun --reservation=course --time=1 sh -c '{script}'")
        self.assertEqual(output.split(), ["course", "nobody", "unreadable"])
        wait_for("the step's job to end", lambda: not login("squeue --noheader --reservation=course"))
        login("scontrol delete ReservationName=course")
        self.wait_for_more_jobs()

    def test_04_the_leaders_pod_is_deleted(self) -> None:
        old, before = leader(), members()
        delete_pods(f"--field-selector=metadata.name={old}")
        self.assertNotEqual(leader(), old)
        self.assertEqual(wait_for_voters(3)[old]["raft_id"], before[old]["raft_id"])
        self.wait_for_more_jobs()

    def test_05_the_first_pod_loses_its_volume_and_rejoins_under_a_new_id(self) -> None:
        name = "berth-controller-0"
        old = members()[name]["raft_id"]
        run("kubectl", "delete", f"pvc/data-{name}", f"pod/{name}", "--wait=false")
        wait_for("a new Raft id", lambda: members()[name]["raft_id"] != old)
        self.assertNotEqual(wait_for_voters(3)[name]["raft_id"], old)
        self.wait_for_more_jobs()

    def test_06_a_rolling_upgrade_applies_the_definition_and_spares_certificates_and_jobs(self) -> None:
        job = login("sbatch --parsable -t 20 -o /dev/null --wrap 'until test -e /shared/go; do sleep 1; done'")
        wait_for("the job to run", lambda: login(f"squeue -h -j {job} -o %T") == "RUNNING")
        kept, controllers = certificates(), pod_ids(CONTROLLERS)
        conf = json.loads(run("helm", "get", "values", "berth", "--all", "--output=json"))["slurmConf"]
        (WORK / "slurm.conf").write_text(conf + "PartitionName=short Nodes=ALL MaxTime=5\n")
        upgrade("--set-file", f"slurmConf={WORK / 'slurm.conf'}", "--set", "agent.podAnnotations.changed=yes")
        wait_for_voters(3)
        self.assertEqual(pod_ids(CONTROLLERS) & controllers, set())
        self.assertEqual(certificates(), kept)
        self.assertIn("MaxTime=00:05:00", login("scontrol show partition short"))
        self.assertRegex(login(f"scontrol show job {job}"), r"(?s)JobState=RUNNING.*Restarts=0")
        (SHARED / "go").touch()
        self.wait_for_more_jobs()

    def test_07_three_to_five_to_three(self) -> None:
        controllers = pod_ids(CONTROLLERS)
        upgrade("--set", "controller.replicas=5")
        wait_for_voters(5)
        # Agents that started earlier do not have this one on their list.
        login("berth members lead berth-controller-4")
        self.wait_for_more_jobs()
        with self.assertRaisesRegex(CommandFailed, "no majority"):
            upgrade("--set", "controller.replicas=1")

        notes = upgrade("--set", "controller.replicas=3")
        wait_for("two pods to go, and no other", lambda: pod_ids(CONTROLLERS) == controllers)
        self.wait_for_more_jobs()
        login("\n".join(line for line in notes.splitlines() if "berth members remove" in line))
        wait_for_voters(3)

    def test_08_every_acknowledged_job_ran_once(self) -> None:
        (SHARED / "stop").touch()
        self.assertEqual(Release.submitter.wait(PATIENCE), 0)
        wait_for("the queue to empty", lambda: not login("squeue --noheader"))
        self.assertEqual((SHARED / "errors").read_text(), "")
        self.assertEqual(sorted(lines("ran"), key=int), lines("acknowledged"))
        states = login(f"sacct -n -X -P -o State -j {','.join(lines('ran'))}").split()
        self.assertEqual(states, ["COMPLETED"] * len(lines("ran")))
        print(f"{len(states)} jobs ... ", end="", flush=True)

    def test_09_a_backup_is_restored_as_the_manual_says(self) -> None:
        job = login("sbatch --parsable --begin=now+1hour -o /dev/null --wrap true")
        login("berth backup /shared/backup")
        upgrade("--set", "controller.maintenance=true")
        delete_pods(CONTROLLERS)
        run("kubectl", "rollout", "status", "statefulset/berth-controller", TIMEOUT)
        for number in range(3):
            move = ["mv", "-T", "/var/lib/berth/data", "/var/lib/berth/old"]
            run("kubectl", "exec", f"berth-controller-{number}", "--", *move)
        run("sh", "-c", f"kubectl exec -i berth-controller-0 -- berth-controller restore - <{SHARED}/backup")
        upgrade("--set", "controller.maintenance=false")
        delete_pods(CONTROLLERS)
        wait_for_voters(3)
        self.assertEqual(login(f"squeue -h -j {job} -o %r"), "JobHeldRestore")
        self.assertGreater(int(login("sbatch --parsable --wait -o /dev/null --wrap true")), 10_000_000)

    def test_10_down_to_one_as_the_manual_says(self) -> None:
        login("berth members remove berth-controller-2; berth members remove berth-controller-1")
        run("kubectl", "scale", "statefulset/berth-controller", "--replicas=1")
        upgrade("--set", "controller.replicas=1")
        wait_for_voters(1)
        login("sbatch --wait -o /dev/null --wrap true")

    def test_11_a_release_of_one_controller_takes_the_certificates_of_berth_init(self) -> None:
        run("helm", "uninstall", "berth", "--wait", TIMEOUT)
        run("berth", "init", WORK / "site")
        for role in ("controller", "agent"):
            run("kubectl", "create", "secret", "generic", role, f"--from-file={Path(WORK, 'site/tls', role)}")
        tls = "tls.source=existing,tls.controllerSecret=controller,tls.agentSecret=agent"
        settings = f"{tls},controller.replicas=1,login.enabled=false"
        run("helm", "install", "small", CHART, "--values", WORK / "values.json", "--set", settings, "--wait", TIMEOUT)
        self.assertIn("Submitted batch job", run("helm", "test", "small", "--logs", TIMEOUT))


if __name__ == "__main__":
    unittest.main()
