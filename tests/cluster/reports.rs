//! `berth import`, `calendar`, `usage` and `web`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::{ADA, Cluster, assert_mentions, field, needs_root};

#[test]
fn import_recreates_a_listing_and_reports_what_collides() {
    let cluster = Cluster::up("--controllers 1 --set Licenses=matlab:4");
    let all = [
        "Name=daily StartTime=now+1hour Nodes=n[1-2] Flags=DAILY,PURGE_COMP=3",
        "Name='two words' StartTime=now+1hour NodeCnt=1 Comment='for the course'",
        "Name=cores StartTime=now+5hours Nodes=n4 CoreCnt=2",
        "Name=licences StartTime=now+5hours Licenses=matlab:2 Flags=LICENSE_ONLY",
        "Name=a_maintenance StartTime=now+5hours Nodes=ALL Flags=MAINT",
    ];
    all.iter()
        .for_each(|fields| drop(cluster.ok(&format!("scontrol create reservation Duration=60 Users=root {fields}"))));
    let before = cluster.ok("scontrol -o show reservation | sort | tee listing");
    cluster.ok("for name in daily 'two words' cores licences a_maintenance; do scontrol delete res=\"$name\"; done");
    assert_eq!(cluster.ok("berth import listing --test-only | grep -c 'can be created'"), "5");
    assert_eq!(cluster.ok("berth import listing | grep -c ': created'"), "5");
    let without_partitions = |listing: &str| listing.replace("PartitionName=batch", "PartitionName=(null)");
    assert_eq!(without_partitions(&cluster.ok("scontrol -o show reservation | sort")), without_partitions(&before));

    let again = cluster.run("{ cat listing; sed -n 's/Name=daily/Name=twin/p' listing; } | berth import");
    assert_eq!(again.status, Some(1));
    assert_mentions(&again.stdout, &["daily: skipped", "twin: FAILED (line 6)", "\"daily\"", "n[1-2]"]);
}

#[test]
fn calendar_and_usage_show_what_is_reserved_and_what_is_used() {
    let cluster = Cluster::up("--controllers 1");
    cluster.ok("scontrol create reservation=course StartTime=now Duration=59 Nodes=n[1-2] Users=$(id -un)");
    let inside = cluster.submit("--reservation=course --exclusive -w n1 -t 19 --wrap 'sleep 600'");
    let outside = cluster.submit("--exclusive -w n3 -t 39 --wrap 'sleep 600'");
    cluster.submit("--exclusive -w n3 -t 35 --wrap true");
    [&inside, &outside].iter().for_each(|job| cluster.wait_for_job(job, "%T", "RUNNING"));
    let rows = ["\nn1 Aaa...", "\nn2 aaa...", "\nn3 ##++...", "\nn4 .......", "\na course: n[1-2]"];
    assert_mentions(&cluster.ok("berth calendar"), &rows);

    cluster.ok(&format!("scancel {inside}"));
    cluster.wait_for_job(&inside, "%T", "CANCELLED");
    cluster.ok("scontrol delete reservation=course");
    let usage: Value = serde_json::from_str(&cluster.ok("berth usage --json")).unwrap();
    let course = &usage["reservations"][0];
    assert_eq!((&course["name"], &course["occurrences"][0]["state"]), (&json!("course"), &json!("deleted")));
    let [reserved, used, idle] =
        ["reserved", "used", "idle"].map(|kind| course[format!("{kind}_node_hours")].as_f64().unwrap());
    assert!(0.0 < used && used <= reserved / 2.0 && (used + idle - reserved).abs() < 1e-9, "{course}");
}

/// The status and the body.
fn get(address: &str, target: &str, secret: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    write!(stream, "GET {target} HTTP/1.0\r\nAuthorization: Bearer {secret}\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
}

#[test]
fn the_page_needs_its_one_time_token_and_has_its_callers_rights() {
    needs_root!();
    let cluster = Cluster::up("--controllers 1 --nodes 1 --set PrivateData=jobs");
    let hidden = cluster.submit("--hold -J private --wrap true");
    let own = cluster.user(ADA).submit("--hold -J '<script>' --wrap true");
    // The server goes when this process lets go of its input.
    let mut web = cluster.user(ADA).command("berth web & read -r _; kill $!");
    let mut web = web.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let link = BufReader::new(web.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (address, entry) = link["http://".len()..].split_at(link.rfind('/').unwrap() - "http://".len());
    assert!(address.starts_with("127.0.0.1:"), "{link}");

    for target in ["/", "/?token=00000000000000000000000000000000", "/overview?hours=1"] {
        assert_eq!(get(address, target, "").0, 403, "{target}");
    }
    let (status, page) = get(address, entry, "");
    assert_eq!(status, 200);
    let secret = field(&page[page.find("name=\"secret\"").unwrap()..], "content").trim_matches(['"', '>']);
    let (status, page) = get(address, entry, "");
    assert!(status == 403 && !page.contains(secret));

    let overview: Value = serde_json::from_str(&get(address, "/overview?hours=1", secret).1).unwrap();
    assert_eq!((&overview["counts"]["pending"], &overview["jobs"][0]["name"]), (&json!(1), &json!("<script>")));
    assert_mentions(&get(address, &format!("/why?subject=job&name={own}"), secret).1, &["JobHeldUser"]);
    assert_ne!(get(address, &format!("/why?subject=job&name={hidden}"), secret).0, 200);
    web.wait().unwrap();
}

#[test]
fn import_reads_skips_on_the_clusters_clock() {
    let cluster = Cluster::up("--controllers 1 --nodes 1 --set TimeZone=UTC");
    let day = "$(date -d '+5 days' +%F)";
    cluster
        .ok(&format!("scontrol create res=r StartTime=now+1day Duration=5 Users=root Nodes=n1 Flags=DAILY Skip={day}"));
    let before = cluster.ok("scontrol show reservation");
    cluster.ok(
        "export TZ=Asia/Tokyo; scontrol show reservation >listing && scontrol delete res=r && berth import listing",
    );
    assert_eq!(cluster.ok("scontrol show reservation"), before);
}
