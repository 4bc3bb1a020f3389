//! Traces, logs and metrics.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use tiny_http::{Response, Server};

use crate::harness::{Cluster, assert_mentions, wait_until};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLERS_SPAN: &str = "b7ad6b7169203331";

/// Receives OTLP as JSON.
struct Collector {
    server: Arc<Server>,
    spans: Arc<Mutex<Vec<Value>>>,
}

impl Collector {
    fn start() -> Collector {
        let collector = Collector { server: Arc::new(Server::http("127.0.0.1:0").unwrap()), spans: Arc::default() };
        let (server, spans) = (collector.server.clone(), collector.spans.clone());
        thread::spawn(move || {
            for mut request in server.incoming_requests() {
                let Ok(export) = serde_json::from_reader::<_, Value>(request.as_reader()) else { continue };
                let scopes = items(&export["resourceSpans"]).flat_map(|resource| items(&resource["scopeSpans"]));
                spans.lock().unwrap().extend(scopes.flat_map(|scope| items(&scope["spans"])).cloned());
                let _ = request.respond(Response::from_string("{}"));
            }
        });
        collector
    }

    fn variables(&self) -> String {
        format!(
            "OTEL_EXPORTER_OTLP_PROTOCOL=http/json OTEL_EXPORTER_OTLP_ENDPOINT=http://{}",
            self.server.server_addr()
        )
    }

    fn all(&self) -> Vec<Value> {
        self.spans.lock().unwrap().clone()
    }

    #[track_caller]
    fn wait_for(&self, name: &str) -> Value {
        let find = || self.all().into_iter().find(|span| span["name"] == name);
        wait_until(&format!("a span named {name:?} arrives"), || find().is_some());
        find().unwrap()
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn tag<'a>(span: &'a Value, key: &str) -> Option<&'a str> {
    items(&span["attributes"]).find(|tag| tag["key"] == key)?["value"]["stringValue"].as_str()
}

#[test]
fn a_jobs_trace_is_whole_although_its_leader_was_killed() {
    let (collector, cluster) = (Collector::start(), Cluster::unstarted());
    cluster.script("hook", "true");
    let hooks = "--set Prolog=$WORK/hook --set Epilog=$WORK/hook";
    cluster.ok(&format!("{} berth up \"$CLUSTER\" --nodes 1 {hooks}", collector.variables()));
    let script = "echo $TRACEPARENT > own; until [ -e finish ]; do sleep 0.1; done # secret-script";
    let job = cluster.ok(&format!(
        "TRACEPARENT=00-{TRACE}-{CALLERS_SPAN}-01 KEY=secret-variable sbatch --parsable --begin now+2 --wrap '{script}'"
    ));
    let own = cluster.wait_for_text("cat own", TRACE);
    collector.wait_for("BeginTime");
    cluster.kill(&cluster.leader());
    cluster.ok("touch finish");

    let root = collector.wait_for("job");
    assert_eq!((tag(&root, "job"), tag(&root, "node")), (Some(job.as_str()), Some("n1")));
    assert_eq!(tag(&root, "user"), Some(cluster.ok("id -un").as_str()));
    let spans: Vec<Value> = collector.all().into_iter().filter(|span| span["traceId"] == TRACE).collect();
    let names: BTreeSet<&str> = spans.iter().map(|span| span["name"].as_str().unwrap()).collect();
    for name in ["submit", "raft commit", "wait", "placement", "launch", "prolog", "run", "epilog", "release"] {
        assert!(names.contains(name), "{name} is not among {names:?}");
    }
    for span in &spans {
        let has_parent = spans.iter().any(|parent| parent["spanId"] == span["parentSpanId"]);
        assert!(has_parent || span["parentSpanId"] == CALLERS_SPAN, "{span} has no parent");
    }
    assert_mentions(&own, &[collector.wait_for("run")["spanId"].as_str().unwrap()]);
    assert_mentions(&cluster.ok(&format!("berth why job {job}")), &[TRACE]);
    assert!(!Value::from(collector.all()).to_string().contains("secret"));
    for name in ["election", "takeover", "purge pass", "scheduling pass"] {
        collector.wait_for(name);
    }
}

#[test]
fn an_occurrence_has_a_trace_with_its_idle_clock_its_purge_and_a_link_to_its_job() {
    let (collector, cluster) = (Collector::start(), Cluster::unstarted());
    cluster.ok(&format!("{} berth up \"$CLUSTER\" --nodes 1 --controllers 1", collector.variables()));
    cluster.ok("scontrol create reservation Name=r Users=$(id -un) StartTime=now+3 Duration=60 NodeCnt=1 \
                Flags=PURGE_COMP=00:00:02 && sbatch --reservation r -t 1 --wrap true");
    let (occurrence, job) = (collector.wait_for("occurrence"), collector.wait_for("job"));
    assert_eq!((tag(&occurrence, "reservation"), tag(&occurrence, "ending")), (Some("r"), Some("purged")));
    assert_eq!(tag(&job, "reservation"), Some("r"));
    assert!(items(&occurrence["links"]).any(|link| link["spanId"] == job["spanId"]), "{occurrence}");
    assert_mentions(&cluster.ok("berth why reservation r"), &[occurrence["traceId"].as_str().unwrap()]);
    for name in ["idle", "purge"] {
        assert_eq!(collector.wait_for(name)["parentSpanId"], occurrence["spanId"]);
    }
}

#[test]
fn a_collector_that_never_answers_stops_nothing() {
    let (deaf, cluster) = (TcpListener::bind("127.0.0.1:0").unwrap(), Cluster::unstarted());
    let endpoint = format!("OTEL_EXPORTER_OTLP_ENDPOINT=http://{}", deaf.local_addr().unwrap());
    cluster.ok(&format!("{endpoint} OTEL_BSP_MAX_QUEUE_SIZE=8 berth up \"$CLUSTER\" --nodes 1 --controllers 1"));
    cluster.submit("--wait --array 1-20 --wrap true");
    assert_eq!(cluster.ok("squeue -h -t completed | wc -l"), "20");
    cluster.stop("ctl1");
}

#[test]
fn logs_carry_trace_ids_and_users_text_cannot_forge_a_line() {
    let cluster = Cluster::up("--nodes 1 --controllers 1");
    cluster.ok("scontrol update NodeName=n1 State=DRAIN Reason=\"$(printf 'bad\\033[2Jdisk')\"");
    cluster.wait_for_log("ctl1", "disk");
    assert!(!cluster.log("ctl1").contains('\x1b'));

    cluster.stop("ctl1");
    cluster.ok("BERTH_LOG_FORMAT=json berth up \"$CLUSTER\"");
    let job =
        cluster.ok(&format!("TRACEPARENT=00-{TRACE}-{CALLERS_SPAN}-01 sbatch --parsable -b now+1day --wrap true"));
    cluster.ok(&format!("scontrol hold {job}"));
    cluster.wait_for_log("ctl1", "held by");
    let line: Value =
        serde_json::from_str(cluster.log("ctl1").lines().rfind(|line| line.contains("held by")).unwrap()).unwrap();
    assert_eq!(line["span"]["trace_id"], TRACE);
}

#[test]
fn metrics_follow_the_cluster_and_name_no_user() {
    let cluster = Cluster::up("--nodes 2");
    cluster.submit("--wait -J private-name --wrap true");
    cluster.submit("--hold --wrap true");
    cluster.ok("scontrol update NodeName=n2 State=DRAIN Reason=private-reason");
    cluster.ok("scontrol create reservation Name=private Users=root StartTime=now+1day Duration=60 Nodes=n1");
    for (series, value) in [
        ("berth_raft_is_leader", 1.0),
        ("berth_raft_voters", 3.0),
        ("berth_agents_connected", 3.0),
        ("berth_jobs{state=\"pending\"}", 1.0),
        ("berth_nodes{state=\"drained\"}", 1.0),
        ("berth_reservations{state=\"future\"}", 1.0),
    ] {
        wait_until(&format!("{series} is {value}"), || cluster.metric(&cluster.leader(), series) == Some(value));
    }
    let finished = |name| cluster.metric(name, "berth_jobs_finished_total{state=\"COMPLETED\"}");
    let counted = || crate::controllers::THREE.into_iter().filter_map(finished).sum::<f64>();
    wait_until("the job is counted", || counted() > 0.0);
    assert_eq!(counted(), 1.0);
    assert!(!cluster.get(&cluster.leader(), "/metrics").1.contains("private"));
    assert_eq!(cluster.metric(&cluster.follower(), "berth_raft_has_leader"), Some(1.0));
}

#[test]
fn unfinished_and_endless_requests_fail_no_probe_and_are_dropped() {
    let cluster = Cluster::up("--nodes 1 --controllers 1");
    let send = |request: &str| {
        let mut stream = TcpStream::connect(cluster.http_address("ctl1")).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let _ = stream.write_all(request.as_bytes());
        stream
    };
    let endless = format!("GET /{}", "x".repeat(100_000));
    let requests = ["POST /livez HTTP/1.1\r\nContent-Length: 99999\r\n\r\n", "GET /liv", &endless];
    let strangers: Vec<TcpStream> = requests.into_iter().cycle().take(12).map(send).collect();
    assert_eq!(cluster.get("ctl1", "/livez"), (200, "ok\n".into()));
    for mut stranger in strangers {
        let end = stranger.read_to_end(&mut Vec::new());
        assert!(!end.is_err_and(|error| error.kind() == ErrorKind::WouldBlock), "it was left open");
    }
}
