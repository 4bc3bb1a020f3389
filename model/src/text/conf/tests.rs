use std::io;
use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{AccessList, GpuGroup, JobId, Memory, PrivateData, Span};

const SITE: &str = r#"# A site's file, old and new keys mixed.
ClusterName=Tiny
ControlMachine=head   # retired
SlurmctldHost=head(10.0.0.1)
SlurmctldHost=spare(10.0.0.2)
Proctracktype=proctrack/cgroup
AccountingStoragePass=open sesame=now
GresTypes=""
SchedulerParameters = interval=30,bf_max_job_test=500,defer
SelectTypeParameters=CR_Core_Memory
KillWait=10
KillWait = 20
FirstJobId=5000
PrivateData=jobs,usage
DefMemPerCPU=2000
DefMemPerNode=0
Prolog=/etc/slurm/prolog.d/*
PreemptMode=OFF
PartitionName=DEFAULT MaxTime=4-0 State=UP
PartitionName=short.q Nodes=c[01-02],gpus Default=yes \
    MaxTime=20160 AllowQoS=Normal Priority=5
PartitionName=all Nodes=ALL Shared=EXCLUSIVE TRESBillingWeights="cpu=1.0,mem=.25G"
NodeName=DEFAULT Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 State=UNKNOWN
NodeName=c[01-02] NodeAddr=10.0.0.[1-2] RealMemory=64000
NodeName=g1 Procs=16 Gres=gpu:rtx_3090:2,mps:192 Feature=gpu
NodeSet=gpus Feature=gpu
DownNodes=c02 Reason="bad disk"
"#;

fn load_files(files: &[(&str, &str)]) -> Result<Loaded, ConfError> {
    load(Path::new("/etc/slurm.conf"), &|path| {
        let found = files.iter().find(|(name, _)| Path::new("/etc").join(name) == path);
        found.map(|(_, text)| text.as_bytes().to_vec()).ok_or(io::ErrorKind::NotFound.into())
    })
}

fn config(text: &str) -> ClusterConfig {
    load_files(&[("slurm.conf", text)]).unwrap().config
}

fn error(line: &str) -> String {
    load_files(&[("slurm.conf", &format!("NodeName=n1\n{line}"))]).err().expect(line).to_string()
}

#[test]
fn a_site_file_is_read_as_slurm_reads_it() {
    let site = config(SITE);
    assert_eq!((site.cluster_name.as_str(), site.first_job_id, site.plan_depth), ("tiny", JobId(5000), 500));
    assert_eq!((site.agent.kill_wait, site.agent.schedule_memory), (Span::seconds(20), true));
    assert_eq!(site.private_data, PrivateData::JOBS | PrivateData::USAGE);
    assert_eq!(site.default_memory, Some(Memory::PerCpu(2000)));
    let [c1, c2, g1] = &site.nodes[..] else { panic!("{:?}", site.nodes) };
    assert_eq!((c1.cpus, c1.threads_per_core, c1.memory_mb, &c1.initial_drain), (32, 2, 64000, &None));
    assert_eq!(c2.initial_drain.as_deref(), Some("bad disk"));
    assert_eq!((g1.cpus, g1.sockets, g1.threads_per_core, g1.memory_mb), (16, 2, 1, 1));
    assert_eq!(g1.gpus, [GpuGroup { kind: Some("rtx_3090".into()), count: 2 }]);
    let [short, all] = &site.partitions[..] else { panic!("{:?}", site.partitions) };
    assert_eq!(short.nodes.as_deref().unwrap(), ["c01", "c02", "g1"]);
    assert_eq!((short.default, short.max_time, short.priority_tier), (true, Span::days(14), 5));
    assert_eq!(short.qos_access, AccessList::Allow(vec!["normal".into()]));
    assert_eq!((&all.nodes, all.max_time, all.whole_nodes), (&None, Span::days(4), true));
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let variants = [
        format!("\u{feff}{SITE}"),
        SITE.replace('\n', "\r\n"),
        SITE.replace('\n', "\r"),
        SITE.replace('\n', " \t\n"),
        SITE.replace(" Nodes=", "\tNODES="),
        SITE.replace("NodeName", "nodename").replace("PartitionName", "PARTITIONNAME"),
        SITE.trim_end().into(),
    ];
    for variant in variants {
        assert_eq!(config(&variant), config(SITE), "{variant:?}");
    }
}

#[test]
fn memory_is_scheduled_only_on_request() {
    assert!(!config("NodeName=n1 RealMemory=100\nSelectTypeParameters=CR_Core").agent.schedule_memory);
}

#[test]
fn errors_name_the_file_the_line_and_the_cause() {
    for (line, expected) in [
        ("KillWait=soon", "KillWait: \"soon\" is not a whole number"),
        ("KilWait=5", "did you mean KillWait?"),
        ("PartitonName=p Nodes=n1", "did you mean PartitionName?"),
        ("PartitionName=p Nodes=n1 AllowGrops=staff", "did you mean AllowGroups?"),
        ("PartitionName=p Nodes=n[1-2]", "no NodeName line defines \"n2\""),
        ("PartitionName=p MaxCPUsPerNode=4", "restricts access or resources"),
        ("  AllowGroups=staff", "belongs on a line that starts with"),
        ("UsePAM=1", "restricts access or resources"),
        ("NodeName=n1", "defined twice"),
        ("NodeName={{ item }} CPUs=2", "unfilled template"),
        ("NodeName=n2 Reason=\"open", "lacks its closing"),
        ("NodeName=n2 Gres=gpu:65", "at most 64 GPUs"),
        ("TimeZone=Mars/Olympus", "not a time zone"),
        ("Epilog=epilog.sh", "not an absolute path"),
        ("just words", "\"just\" is not of the form Key=Value"),
        ("Include slurm.conf", "leads in a circle"),
        ("Include gone.conf", "cannot include"),
    ] {
        let message = error(line);
        assert!(message.starts_with("/etc/slurm.conf:2: ") && message.contains(expected), "{line}: {message}");
    }
}

#[test]
fn harmless_unknown_and_unsupported_keys_are_only_reported() {
    let text = "NodeName=n1\nFutureKnob=1\nTopologyPlugin=topology/tree\nUsePAM=0\nSwitchType=switch/none";
    let warnings = load_files(&[("slurm.conf", text)]).unwrap().warnings;
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    assert_eq!(warnings[0], "/etc/slurm.conf:2: FutureKnob: unknown key");
}

#[test]
fn passwords_are_never_repeated() {
    for line in
        ["AccountingStoragePass=open sesame", "StoragePass = \"sesame", "JobCompPas=sesame", "JobCompPass sesame"]
    {
        let (_, findings) = examine(Path::new("f"), &|_| Ok(line.into()));
        assert!(!format!("{findings:?}").contains("sesame"), "{findings:?}");
    }
}

#[test]
fn includes_and_gres_conf_are_found_beside_the_file() {
    let site = load_files(&[
        ("slurm.conf", "ClusterName=a\ninclude %c/nodes.conf"),
        ("a/nodes.conf", "NodeName=g[1-2] Gres=gpu:t4:1,gpu:a100:2\nNodeName=c1"),
        (
            "gres.conf",
            "NodeName=g1 Name=gpu Type=a100 File=/dev/nvidia[0-1]\nNodeName=g1 Name=gpu Type=t4 File=/dev/nvidia2",
        ),
    ]);
    let nodes = site.unwrap().config.nodes;
    assert_eq!(nodes[1].gpu_files, ["/dev/nvidia2", "/dev/nvidia0", "/dev/nvidia1"]);
    assert!(nodes[2].gpu_files.is_empty());
}

const GRES: &str =
    "NodeName=g1 Name=gpu Type=t4 File=/dev/nvidia[0-1] Cores=0-3\nName=gpu File=/dev/a,/dev/b # others\n";

fn gpu_files(gres: &str) -> Result<Vec<Vec<String>>, String> {
    let loaded = load_files(&[("slurm.conf", "NodeName=g[1-2] Gres=gpu:t4:2"), ("gres.conf", gres)]);
    Ok(loaded.map_err(|error| error.to_string())?.config.nodes.into_iter().map(|node| node.gpu_files).collect())
}

#[test]
fn flags_choose_the_variables_that_name_gpus() {
    let variables = |flags: &str| {
        let gres = format!("Name=gpu File=/dev/a Flags={flags}\nName=gpu File=/dev/b");
        let loaded = load_files(&[("slurm.conf", "NodeName=g1 Gres=gpu:2"), ("gres.conf", &gres)]);
        Some(loaded.ok()?.config.nodes[0].gpu_variables.iter_names().map(|(name, _)| name).collect::<Vec<_>>())
    };
    assert_eq!(variables("AMD_gpu_env,opencl_env").unwrap(), ["ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"]);
    assert_eq!(variables("no_gpu_env"), Some(Vec::new()));
    assert_eq!(variables("CountOnly").unwrap().len(), 4);
    assert_eq!(variables("no_gpu_env,amd_gpu_env"), None);
}

#[test]
fn each_gpu_needs_a_device_file_of_its_own() {
    assert_eq!(gpu_files(GRES).unwrap(), [["/dev/nvidia0", "/dev/nvidia1"], ["/dev/a", "/dev/b"]]);
    assert!(gpu_files(&GRES.replace("/dev/b", "/dev/a")).unwrap_err().contains("for two GPUs of node g2"));
    assert!(gpu_files(&GRES.replace("/dev/b", "b")).unwrap_err().contains("not an absolute path"));
}

#[test]
fn allowing_all_keeps_a_deny_list_in_either_order() {
    for keys in ["DenyAccounts=a AllowAccounts=ALL", "AllowAccounts=ALL DenyAccounts=a"] {
        let site = config(&format!("NodeName=n1\nPartitionName=p {keys}"));
        assert_eq!(site.partitions[0].accounts, AccessList::Deny(vec!["a".into()]));
    }
}

#[test]
fn parameters_without_effect_are_reported() {
    let text = "NodeName=n1\nSchedulerParameters=max_array_tasks=9,kill_invalid_depend\nDependencyParameters=max_depend_depth=3";
    let Loaded { config, warnings } = load_files(&[("slurm.conf", text)]).unwrap();
    assert!(config.kill_invalid_dependents);
    assert!(warnings[0].ends_with("max_array_tasks has no effect") && warnings[1].contains("max_depend_depth"));
}

#[test]
fn what_is_shown_reads_back() {
    let site = config(SITE);
    let shown = show(&site);
    assert!(shown.contains(&("MinJobAge", "300 sec".into())));
    let lines = shown.iter().map(|(key, value)| format!("{key}={}\n", value.split(' ').next().unwrap()));
    assert_eq!(show(&config(&format!("{}NodeName=n[1-3] Gres=gpu:1", lines.collect::<String>()))), shown);
}

#[test]
fn a_command_is_refused_for_a_partition_key_without_effect() {
    let mut partition = Partition::new("p");
    set_partition_key(&mut partition, "maxtime", "30").unwrap();
    assert_eq!(partition.max_time, Span::minutes(30));
    assert!(set_partition_key(&mut partition, "LLN", "yes").unwrap_err().contains("not supported"));
}

fn damaged(good: &'static str) -> impl Strategy<Value = String> {
    let edit = (0..good.len(), 0..4usize, "[-=:,#\\\\\"\\[\\] \n0]|65536|4294967295|99999999999999999999|");
    vec(edit, 1..4).prop_map(move |edits| {
        let mut text = good.to_owned();
        for (start, length, piece) in edits {
            text.replace_range(start.min(text.len())..(start + length).min(text.len()), &piece);
        }
        text
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_is_read_or_refused_with_its_name(text in damaged(SITE)) {
        if let Err(error) = load_files(&[("slurm.conf", &text)]) {
            prop_assert!(error.to_string().contains("slurm.conf"), "{error}");
        }
    }

    #[test]
    fn a_damaged_gres_conf_gives_a_node_all_its_files_or_none(text in damaged(GRES)) {
        match gpu_files(&text) {
            Ok(nodes) => prop_assert!(nodes.iter().all(|files| files.is_empty() || files.len() == 2), "{nodes:?}"),
            Err(error) => prop_assert!(error.contains("gres.conf"), "{error}"),
        }
    }
}
