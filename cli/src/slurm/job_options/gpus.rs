//! Several GPU options may describe one request. They are reduced to one count and what it implies for nodes and tasks.

use berth_model::text::{TextError, TextResult};
use berth_model::{GpuGroup, GpusPer, Shape};
use itertools::Itertools;

#[derive(Default)]
pub struct GpuOptions {
    pub per_job: Option<GpuGroup>,
    pub per_node: Option<GpuGroup>,
    pub per_task: Option<GpuGroup>,
    pub tasks_per_gpu: Option<u32>,
}

impl GpuOptions {
    pub fn apply_to(&self, shape: &mut Shape) -> TextResult<()> {
        let groups =
            [&self.per_job, &self.per_node, &self.per_task].map(|group| group.as_ref().filter(|g| g.count > 0));
        let kind = (groups.iter().flatten().filter_map(|group| group.kind.clone()).dedup().at_most_one())
            .map_err(|_| TextError("the GPU options name different types; a job takes one type".into()))?;
        let [mut per_job, per_node, per_task] = groups.map(|group| group.map(|group| group.count));

        if let (Some(total), Some(each)) = (per_job, per_node) {
            let nodes = quotient(total, each, "--gpus", "--gpus-per-node")?;
            if shape.nodes.is_some_and(|(least, most)| !(least..=most).contains(&nodes)) {
                return Err(TextError(format!("{total} GPUs at {each} per node need {nodes} nodes; change --nodes")));
            }
            shape.nodes = Some((nodes, nodes));
        }
        match (per_task, per_node, per_job) {
            (Some(each), Some(on_node), _) => {
                let tasks = *shape.tasks_per_node.get_or_insert(on_node / each);
                enough(on_node, tasks.max(1), each)?;
            }
            (Some(each), None, Some(total)) => {
                if shape.tasks.is_none() && shape.tasks_per_node.is_none() {
                    shape.tasks = Some(quotient(total, each, "--gpus", "--gpus-per-task")?);
                }
                enough(total, shape.tasks.unwrap_or(1), each)?;
            }
            _ => {}
        }
        if let Some(tasks_per_gpu) = self.tasks_per_gpu {
            match (per_task, per_node, per_job, shape.tasks) {
                (None, Some(gpus), ..) => _ = shape.tasks_per_node.get_or_insert(gpus.saturating_mul(tasks_per_gpu)),
                (None, None, Some(gpus), _) => _ = shape.tasks.get_or_insert(gpus.saturating_mul(tasks_per_gpu)),
                (None, None, None, Some(tasks)) => per_job = Some(tasks.div_ceil(tasks_per_gpu)),
                _ => {
                    let cure = "--ntasks-per-gpu needs --ntasks, --gpus or --gres, and excludes --gpus-per-task";
                    return Err(TextError(cure.into()));
                }
            }
        }
        let counts = [(GpusPer::Node, per_node), (GpusPer::Job, per_job), (GpusPer::Task, per_task)];
        shape.gpus =
            counts.into_iter().find_map(|(per, count)| Some((per, GpuGroup { count: count?, kind: kind.clone() })));
        Ok(())
    }
}

fn quotient(total: u32, each: u32, total_name: &str, each_name: &str) -> TextResult<u32> {
    (total.is_multiple_of(each).then(|| total / each))
        .ok_or_else(|| TextError(format!("{total_name}={total} is not a multiple of {each_name}={each}")))
}

fn enough(gpus: u32, tasks: u32, each: u32) -> TextResult<()> {
    (u64::from(tasks) * u64::from(each) <= u64::from(gpus)).then_some(()).ok_or_else(|| {
        TextError(format!("{tasks} tasks at --gpus-per-task={each} need more than the {gpus} GPUs asked for"))
    })
}
