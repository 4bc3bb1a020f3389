use super::*;

/// Nodes n1, n2 and so on, with their tasks, CPUs and GPUs, and 1,000 MB each.
fn job(nodes: &[(u32, usize, usize)]) -> Allocation {
    let node = |(number, &(tasks, cpus, gpus))| Node {
        name: format!("n{number}"),
        tasks,
        cpus: vec![false; cpus],
        gpus: vec![false; gpus],
        memory_mb: 1000,
        taken_mb: 0,
    };
    Allocation { nodes: (1..).zip(nodes).map(node).collect(), cpus_per_task: 1, gpus_per_task: None, gpu_kind: None }
}

fn show(job: &Allocation, demand: Demand) -> String {
    let node = |node: &StepNode| format!("{}:{}", node.name, node.tasks.iter().map(|task| task.rank).join(","));
    match job.place(&demand) {
        Ok(nodes) => nodes.iter().map(node).join(" "),
        Err(Misfit::Busy) => "busy".into(),
        Err(Misfit::Never(_)) => "never".into(),
    }
}

fn tasks(count: u32) -> Demand {
    Demand { tasks: Some(count), ..Demand::default() }
}

#[test]
fn what_a_step_leaves_out_follows_the_job() {
    let job = job(&[(3, 3, 0), (1, 1, 0)]);
    assert_eq!(show(&job, Demand::default()), "n1:0,1,2 n2:3");
    assert_eq!(show(&job, Demand { cyclic: true, ..tasks(4) }), "n1:0,2,3 n2:1");
    assert_eq!(show(&job, tasks(1)), "n1:0");
    assert_eq!(show(&job, tasks(2)), "n1:0 n2:1");
    assert_eq!(show(&job, Demand { tasks_per_node: Some(1), ..Demand::default() }), "n1:0 n2:1");
    assert_eq!(show(&job, Demand { required_nodes: vec!["n2".into()], ..Demand::default() }), "n2:0");
    assert_eq!(show(&job, Demand { excluded_nodes: vec!["n1".into()], ..Demand::default() }), "n2:0");
    assert_eq!(show(&job, Demand { skip_nodes: 1, ..tasks(1) }), "n2:0");
}

#[test]
fn listed_nodes_are_joined_by_others_only_if_they_are_too_small() {
    let mut job = job(&[(4, 4, 0), (1, 1, 0), (7, 7, 0)]);
    let on_n2 = |count| Demand { required_nodes: vec!["n2".into()], ..tasks(count) };
    assert_eq!(show(&job, on_n2(8)), "n2:0 n3:1,2,3,4,5,6,7");
    assert_eq!(show(&job, on_n2(13)), "never");
    job.mark(&job.place(&on_n2(1)).unwrap(), true);
    assert_eq!(show(&job, on_n2(1)), "busy");
}

#[test]
fn step_that_can_never_fit_is_refused() {
    let job = job(&[(2, 2, 0), (2, 2, 0)]);
    assert_eq!(show(&job, tasks(5)), "never");
    assert_eq!(show(&job, tasks(u32::MAX)), "never");
    assert_eq!(show(&job, Demand { overcommit: true, ..tasks(5) }), "n1:0,1,2 n2:3,4");
    assert_eq!(show(&job, Demand { cpus_per_task: Some(3), ..tasks(1) }), "never");
    assert_eq!(show(&job, Demand { nodes: Some((3, 3)), ..Demand::default() }), "never");
    assert_eq!(show(&job, Demand { required_nodes: vec!["n9".into()], ..Demand::default() }), "never");
    assert_eq!(show(&job, Demand { gpus: Some((GpusPer::Node, 1)), ..tasks(1) }), "never");
}

#[test]
fn concurrent_steps_get_their_own_cpus_and_gpus() {
    let mut job = job(&[(2, 2, 2)]);
    let demand = Demand { gpus: Some((GpusPer::Task, 1)), ..tasks(1) };
    let first = job.place(&demand).unwrap();
    job.mark(&first, true);
    let second = job.place(&demand).unwrap();
    job.mark(&second, true);
    assert_eq!(second[0].tasks, [TaskSlot { rank: 0, cpus: vec![1], gpus: Some(vec![1]) }]);
    assert_eq!(show(&job, tasks(1)), "busy");
    assert_eq!(show(&job, Demand { overlap: true, ..tasks(2) }), "n1:0,1");
    job.mark(&first, false);
    assert_eq!(job.place(&demand), Ok(first));
}

#[test]
fn steps_that_name_their_memory_take_it_from_each_other() {
    let mut job = job(&[(4, 4, 2)]);
    let with = |memory| Demand { memory: Some(memory), ..tasks(2) };
    let got = |memory| job.place(&with(memory)).unwrap()[0].memory_mb;
    let asked = [Memory::PerNode(0), Memory::PerNode(300), Memory::PerCpu(300), Memory::PerGpu(200)];
    assert_eq!(asked.map(got), [None, Some(300), Some(600), Some(400)]);
    let first = job.place(&with(Memory::PerNode(600))).unwrap();
    job.mark(&first, true);
    assert_eq!(show(&job, with(Memory::PerNode(400))), "n1:0,1");
    assert_eq!(show(&job, with(Memory::PerCpu(201))), "busy");
    assert_eq!(show(&job, with(Memory::PerNode(1001))), "never");
    job.mark(&first, false);
    assert_eq!(show(&job, with(Memory::PerNode(1000))), "n1:0,1");
}

#[test]
fn step_gets_the_gpus_that_it_names() {
    let job = job(&[(1, 1, 1), (1, 1, 2)]);
    let with = |gpus| Demand { gpus: Some(gpus), ..tasks(1) };
    assert_eq!(show(&job, with((GpusPer::Job, 2))), "n2:0");
    assert_eq!(job.place(&with((GpusPer::Node, 0))).unwrap()[0].tasks[0].gpus, Some(Vec::new()));
    assert_eq!(show(&job, Demand { gpu_kind: Some("a100".into()), ..with((GpusPer::Job, 1)) }), "never");
}

#[test]
fn no_demand_gets_what_another_step_has() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut placed = 0;
    for _ in 0..2000 {
        let mut job = job(&[(2, 4, 2), (1, 1, 0), (3, 6, 4)]);
        let mut in_use = std::collections::HashSet::new();
        for _ in 0..5 {
            let mut number = || rng.choice([0, 1, 1, 2, 3, 300, u32::MAX]).filter(|_| rng.u8(..3) == 0);
            let demand = Demand {
                nodes: number().map(|count| (count, count)),
                tasks: number(),
                tasks_per_node: number(),
                cpus_per_task: number(),
                gpus: number().map(|count| ([GpusPer::Job, GpusPer::Node, GpusPer::Task][placed % 3], count)),
                memory: number()
                    .map(|size| [Memory::PerNode, Memory::PerCpu, Memory::PerGpu][placed / 3 % 3](size.into())),
                skip_nodes: number().unwrap_or(0),
                ..Demand::default()
            };
            let Ok(nodes) = job.place(&demand) else { continue };
            placed += 1;
            job.mark(&nodes, true);
            assert!(job.nodes.iter().all(|node| node.taken_mb <= node.memory_mb), "{demand:?}");
            let ranks = nodes.iter().flat_map(|node| &node.tasks).map(|task| task.rank).sorted().collect_vec();
            assert_eq!(ranks, (0..demand.tasks.unwrap_or(ranks.len() as u32)).collect_vec(), "{demand:?}");
            for StepNode { position, tasks, .. } in &nodes {
                let cpus = tasks.iter().flat_map(|task| &task.cpus).map(|cpu| ("cpu", *cpu));
                let gpus = tasks.iter().flat_map(|task| task.gpus.iter().flatten()).unique().map(|gpu| ("gpu", *gpu));
                assert!(cpus.chain(gpus).all(|unit| in_use.insert((*position, unit))), "{demand:?}");
            }
        }
    }
    assert!(placed > 1000, "{placed}");
}
