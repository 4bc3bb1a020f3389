//! What a step's tasks are told about the step.

use berth_model::text::hostlist::{compress, compress_counts};
use berth_protocol::step::{Demand, Layout};
use itertools::Itertools;

/// PMI's limit on a value.
const MAX_MAPPING_BYTES: usize = 1000;

/// With `keep_job_counts`, the variables that both a job and a step have stay the job's.
pub fn variables(layout: &Layout, demand: &Demand, keep_job_counts: bool) -> Vec<(String, String)> {
    let (tasks, nodes) = (layout.task_count().to_string(), layout.nodes.len().to_string());
    let per_node = compress_counts(layout.nodes.iter().map(|node| node.tasks.len() as u32));
    let mut variables = vec![
        ("STEP_ID", layout.step.to_string()),
        ("STEPID", layout.step.to_string()),
        ("STEP_NODELIST", compress(layout.nodes.iter().map(|node| &node.name))),
        ("STEP_NUM_NODES", nodes.clone()),
        ("STEP_NUM_TASKS", tasks.clone()),
        ("STEP_TASKS_PER_NODE", per_node.clone()),
        // Scripts use it to find a rendezvous on the node that runs them.
        ("LAUNCH_NODE_IPADDR", layout.first_host.clone()),
        ("DISTRIBUTION", if demand.cyclic { "cyclic" } else { "block" }.into()),
    ];
    if !keep_job_counts {
        variables.extend([
            ("NTASKS", tasks.clone()),
            ("NPROCS", tasks),
            ("NNODES", nodes),
            ("TASKS_PER_NODE", per_node),
        ]);
    }
    variables.extend(demand.cpus_per_task.map(|count| ("CPUS_PER_TASK", count.to_string())));
    variables.extend(demand.tasks_per_node.map(|count| ("NTASKS_PER_NODE", count.to_string())));
    variables.into_iter().map(|(name, value)| (format!("SLURM_{name}"), value)).collect()
}

/// `PMI_process_mapping` for the nodes of ranks 0, 1 and so on: runs of (first node, nodes, ranks on each). It is empty
/// if it would be too long, and MPICH then compares host names.
pub fn process_mapping(nodes_of_ranks: impl Iterator<Item = usize>) -> String {
    let runs = nodes_of_ranks.dedup_with_count().map(|(ranks, node)| (node, 1, ranks));
    let joined = runs.coalesce(|(first, count, ranks), next| {
        if next == (first + count, 1, ranks) {
            Ok((first, count + 1, ranks))
        } else {
            Err(((first, count, ranks), next))
        }
    });
    let mapping =
        format!("(vector,{})", joined.map(|(first, count, ranks)| format!("({first},{count},{ranks})")).join(","));
    if mapping.len() > MAX_MAPPING_BYTES { String::new() } else { mapping }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mapping_joins_like_nodes() {
        assert_eq!(process_mapping([0, 0, 1, 1, 2].into_iter()), "(vector,(0,2,2),(2,1,1))");
        assert_eq!(process_mapping([0, 1, 0, 0].into_iter()), "(vector,(0,2,1),(0,1,2))");
    }
}
