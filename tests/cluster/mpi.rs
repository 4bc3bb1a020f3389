//! A four-rank all-reduce over two nodes, in each way of launching it.

use crate::batch_jobs::small;
use crate::harness::{Cluster, assert_mentions};

const RANKS: &str = "0/4:6@n1 1/4:6@n1 2/4:6@n2 3/4:6@n2";
/// Keeps the ranks on this host, and lets root run them. MPICH 4.0 uses shared memory here, because over UCX's TCP its
/// `MPI_Finalize` sometimes waits for a rank that is already in the last barrier.
const SETTINGS: &str = "UCX_TLS=sm,self UCX_NET_DEVICES=lo OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self \
    OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1 \
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1";

/// A cluster with `./app` built by Debian's `mpicc.LIBRARY`, if that is installed.
fn with_app(library: &str) -> Option<Cluster> {
    let compiler = format!("/usr/bin/mpicc.{library}");
    if !std::fs::exists(&compiler).unwrap() {
        eprintln!("skipped: needs {compiler}");
        return None;
    }
    let cluster = small("--nodes 2");
    std::fs::write(cluster.path("app.c"), include_str!("allreduce.c")).unwrap();
    cluster.ok(&format!("{compiler} -o app app.c"));
    Some(cluster)
}

fn in_job(launch: &str) -> String {
    format!("{SETTINGS} timeout 100 salloc -Q -N2 --ntasks-per-node=2 {launch}")
}

fn ranks(cluster: &Cluster, launch: &str) -> String {
    cluster.ok(&format!("{} >ranks && grep @ ranks | sort | xargs", in_job(launch)))
}

#[test]
fn srun_starts_an_mpich_program_through_pmi() {
    let Some(cluster) = with_app("mpich") else { return };
    assert_eq!(ranks(&cluster, "srun ./app"), RANKS);
    assert_eq!(ranks(&cluster, "srun --mpi=pmi2 -m cyclic ./app"), "0/4:6@n1 1/4:6@n2 2/4:6@n1 3/4:6@n2");
    assert_eq!(cluster.run(&in_job("srun ./app abort")).status, Some(6));
}

#[test]
fn mpich_mpiexec_launches_through_srun() {
    let Some(cluster) = with_app("mpich") else { return };
    assert_eq!(ranks(&cluster, "mpiexec.mpich -localhost 127.0.0.1 ./app"), RANKS);
    cluster.wait_for_text("sacct -nP -o JobName", "hydra_pmi_proxy");
}

#[test]
fn open_mpi_mpirun_launches_through_srun_and_plain_srun_fails_loudly() {
    let Some(cluster) = with_app("openmpi") else { return };
    assert_eq!(ranks(&cluster, "mpirun.openmpi --bind-to none ./app"), RANKS);
    cluster.wait_for_text("sacct -nP -o JobName", "orted");
    assert_mentions(&cluster.fails(&in_job("srun ./app")), &["direct launched"]);
}

#[test]
fn settings_of_pmi_are_inherited_and_its_connection_is_not() {
    let shown = "PMI_FD=5 PMI_RANK=9 srun --mpi=none --export=ALL,PMI_DEBUG=1 env | grep ^PMI_";
    assert_eq!(small("--nodes 1").ok(shown), "PMI_DEBUG=1");
}

#[test]
fn barrier_shares_more_than_one_request_may_hold() {
    let cluster = small("--nodes 2");
    let rank = r#"value=$(printf %04000d 7)
        { seq -f "cmd=put key=$PMI_RANK.%g value=$value" 2300; echo cmd=barrier_in; } >&$PMI_FD &
        grep -q barrier_out <&$PMI_FD
        echo cmd=get key=$((1 - PMI_RANK)).2300 >&$PMI_FD
        head -1 <&$PMI_FD | grep -c "value=$value""#;
    cluster.script("rank", rank);
    assert_eq!(cluster.ok("srun -N2 bash rank"), "1\n1");
}
