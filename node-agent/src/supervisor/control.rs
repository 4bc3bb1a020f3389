//! A supervisor's socket.

use std::rc::Rc;

use berth_model::SignalTarget;
use tokio::net::UnixListener;
use tokio::task::spawn_local;

use super::{Attempt, session};
use crate::assignment::{Direction, Greeting};
use crate::process;
use crate::wire::{self, Wire};

pub async fn accept(attempt: Rc<Attempt>, listener: UnixListener) {
    loop {
        let (stream, _) = wire::accepted(|| listener.accept()).await;
        spawn_local(serve(attempt.clone(), Wire::new(stream)));
    }
}

async fn serve(attempt: Rc<Attempt>, mut wire: Wire) {
    match wire.reader.receive().await {
        Ok(Greeting::Adopt) => obey(attempt, wire).await,
        Ok(Greeting::Abort) => {
            attempt.abort.notify_one();
            std::future::pending().await
        }
        Ok(Greeting::Visit(visit)) => session::receive(attempt, visit, wire).await,
        Ok(Greeting::Assign(_)) | Err(_) => {}
    }
}

pub async fn obey(attempt: Rc<Attempt>, Wire { mut reader, mut writer }: Wire) {
    let listen = async {
        while let Ok(direction) = reader.receive().await {
            follow(&attempt, direction);
        }
    };
    tokio::select! {
        () = listen => {}
        _ = attempt.progress.tell(&mut writer) => {}
    }
}

fn follow(attempt: &Attempt, direction: Direction) {
    match direction {
        Direction::Terminate(why) => attempt.stop(why),
        Direction::Withdraw => attempt.orders.send_modify(|orders| orders.withdrawn = true),
        Direction::Limit(limits) => attempt.orders.send_modify(|orders| orders.limit(limits)),
        Direction::Pass(gate, time) => attempt.orders.send_modify(|orders| orders.passed = Some((gate, time))),
        Direction::Signal(signal, target) => deliver(attempt, signal, target),
    }
}

pub fn deliver(attempt: &Attempt, signal: i32, target: SignalTarget) {
    match (target, attempt.script.get()) {
        (SignalTarget::Batch, Some(script)) => process::signal(script, signal),
        (SignalTarget::Full, Some(script)) => {
            // An `srun` would pass the signal on to tasks that get it anyway, or die of it.
            let (clients, others): (Vec<_>, Vec<_>) =
                process::family(script).into_iter().partition(|&pid| attempt.steps.has_client(pid, script));
            if clients.is_empty() {
                process::signal_family(script, signal);
            } else {
                others.into_iter().for_each(|pid| process::signal(pid, signal));
            }
        }
        _ => {}
    }
    match target {
        SignalTarget::Steps | SignalTarget::Full => attempt.steps.signal(None, signal),
        SignalTarget::Step(number) => attempt.steps.signal(Some(number), signal),
        SignalTarget::Batch => {}
    }
}
