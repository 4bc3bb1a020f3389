//! Scripts call the Slurm commands in loops, and the start of the program is much of a call's time. Without its
//! relocations and the shared unwinder it starts a quarter sooner. It has no privilege; the daemons, which do, stay
//! position-independent. The C library stays shared, since user names may come from its plug-ins.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|library| library == "gnu") {
        println!("cargo::rustc-link-arg-bin=berth=-no-pie");
        println!("cargo::rustc-link-arg-bin=berth=-Wl,--push-state,--whole-archive,-l:libgcc_eh.a,--pop-state");
    }
}
