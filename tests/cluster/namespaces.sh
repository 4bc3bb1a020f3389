# shellcheck shell=sh
# Runs a step on two nodes that each have their own network stack. It must be started in fresh namespaces.
set -eu
PATH=$PWD:$PATH:/usr/sbin
mount -t tmpfs none /run
ip link set lo up
ip link add switch up type bridge
ip address add 10.0.0.1/24 dev switch

ln -s "$(command -v berth)" srun
berth init . >/dev/null
printf '%s\n' SlurmdParameters=config_overrides 'NodeName=n[2-3]' 'PartitionName=p Nodes=ALL Default=YES' >slurm.conf
berth-controller --name ctl --data-dir ctl --listen 10.0.0.1:6817 --peers ctl=10.0.0.1:6817 \
    --tls-dir tls/controller --conf slurm.conf >&2 &

export BERTH_CONTROLLERS=10.0.0.1:6817 BERTH_TLS_DIR=tls/agent BERTH_SOCKET="$PWD/login.sock"
berth-agent --login --spool-dir login >&2 &
for n in 2 3; do
    ip netns add "n$n"
    ip link add "port$n" up master switch type veth peer eth0 netns "n$n"
    ip -n "n$n" address add "10.0.0.$n/24" dev eth0
    ip -n "n$n" link set eth0 up
    ip netns exec "n$n" berth-agent --node-name "n$n" --spool-dir "n$n" --socket "n$n.sock" --listen "10.0.0.$n:6818" >&2 &
done

# shellcheck disable=SC2016 # The tasks expand it.
echo typed | srun -Q -N2 -l sh -c 'echo "$(cat) at $(ip -4 -br address show eth0 | grep -o "10[.][^ ]*")"' | sort
