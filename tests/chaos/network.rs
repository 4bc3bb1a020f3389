//! Each host has a network namespace, and the sandbox's own is the router between them, where the cuts are made.

use std::net::Ipv4Addr;

use itertools::Itertools;

use crate::sandbox::shell;

/// Traffic from some hosts to others, which does not arrive.
pub struct Cut {
    pub from: Vec<Ipv4Addr>,
    pub to: Vec<Ipv4Addr>,
    /// The sender is told at once, as by a firewall, and not left to time out.
    pub reset: bool,
}

/// Makes the host's namespace, and gives its address.
pub fn attach(host: &str, number: u8) -> Ipv4Addr {
    let (router, address) = (Ipv4Addr::new(10, 0, number, 1), Ipv4Addr::new(10, 0, number, 2));
    shell(&format!(
        "ip netns add {host}
        ip link add name {host} up type veth peer name eth0 netns {host}
        ip address add {router}/24 dev {host}
        ip -n {host} address add {address}/24 dev eth0
        ip -n {host} link set eth0 up
        ip -n {host} link set lo up
        ip -n {host} route add default via {router}"
    ));
    address
}

/// The cuts take effect together, in a table of their own, so that faults can overlap.
pub fn cut(table: usize, cuts: &[Cut]) {
    let rule = |Cut { from, to, reset }: &Cut| {
        let verdict = if *reset { "meta l4proto tcp reject with tcp reset" } else { "drop" };
        format!("ip saddr {{ {} }} ip daddr {{ {} }} {verdict};", from.iter().join(","), to.iter().join(","))
    };
    let rules = cuts.iter().map(rule).join(" ");
    shell(&format!("nft 'table ip cut{table} {{ chain cuts {{ type filter hook forward priority 0; {rules} }}; }}'"));
}

pub fn mend(table: usize) {
    shell(&format!("nft delete table ip cut{table}"));
}
