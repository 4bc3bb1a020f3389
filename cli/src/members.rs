//! `berth members`.

use std::io::{self, Write};

use berth_model::text::printable;
use berth_protocol::{Admin, Client, ControllerStatus};

#[derive(clap::Args)]
#[command(after_help = "A controller joins by itself when it starts.\n\n\
    Examples:\n  berth members\n  berth members lead ctl2\n  berth members remove ctl5")]
pub struct MembersArgs {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the controllers (the default)
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Take a controller out of the cluster. It joins again if it is restarted
    Remove { name: String },
    /// Move the leadership to this controller
    Lead { name: String },
}

pub fn run(args: MembersArgs) -> anyhow::Result<()> {
    let mut client = Client::from_env()?;
    let mut out = io::stdout().lock();
    match args.action.unwrap_or(Action::List { json: false }) {
        Action::List { json: true } => crate::json::print(&client.status()?.controllers)?,
        Action::List { json: false } => write_table(&mut out, &client.status()?.controllers)?,
        Action::Remove { name } => {
            client.administer(Admin::RemoveMember(name.clone()))?;
            writeln!(out, "{name} is no longer a member.")?;
        }
        Action::Lead { name } => {
            client.administer(Admin::MoveLeadership(name.clone()))?;
            writeln!(out, "{name} leads.")?;
        }
    }
    Ok(())
}

fn write_table(out: &mut impl Write, members: &[ControllerStatus]) -> io::Result<()> {
    let width = members.iter().map(|member| member.name.len()).fold("NAME".len(), usize::max);
    writeln!(out, "{:width$}  ROLE      RESPONDING  {:>8}  {:16}  ADDRESS", "NAME", "LAG", "RAFT ID")?;
    for ControllerStatus { name, role, address, raft_id, responding, lag } in members {
        let (role, responding) = (role.to_string(), if *responding { "yes" } else { "no" });
        let name = printable(name);
        writeln!(out, "{name:width$}  {role:8}  {responding:10}  {lag:>8}  {raft_id}  {}", printable(address))?;
    }
    Ok(())
}
