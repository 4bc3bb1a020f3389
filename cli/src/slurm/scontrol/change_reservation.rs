//! `scontrol create reservation` and `scontrol update reservation`.

use berth_model::text::pairs::Pair;
use berth_model::text::{printable, reservation};
use berth_model::{AccessKind, Command, Op, Refusal, RefusalCode, Reply, ReservationEdit, ReservationForecast};
use berth_protocol::now;

use super::{Scontrol, describe_reservation};
use crate::slurm::console::{Failure, Outcome, Output, print_line};
use crate::slurm::{clock, users};

impl Scontrol {
    pub(super) fn create_reservation(&mut self, pairs: &[Pair]) -> Outcome {
        let edit = self.read_edit(pairs, "No reservation created.")?;
        let test_only = self.settings.test_only;
        let reply =
            resolve_names(edit).and_then(|edit| self.client.command(Command::CreateReservation { edit, test_only }));
        match reply {
            Ok(Reply::WouldReserve(forecast)) => self.print_forecast(*forecast),
            Ok(Reply::Reserved { name, warnings }) => {
                self.warn(warnings);
                print_line(format_args!("Reservation created: {name}"))
            }
            other => Err(Failure::refused_plain(
                "Error creating the reservation",
                other.err().unwrap_or_else(berth_protocol::unexpected),
            )),
        }
    }

    pub(super) fn update_reservation(&mut self, pairs: &[Pair]) -> Outcome {
        let edit = self.read_edit(pairs, "No reservation update.")?;
        let test_only = self.settings.test_only;
        match resolve_names(edit).and_then(|edit| self.client.command(Command::UpdateReservation { edit, test_only })) {
            Ok(Reply::WouldReserve(forecast)) => self.print_forecast(*forecast),
            reply => {
                self.finish(reply).map_err(|refusal| {
                    Failure::plain(format_args!("Error updating the reservation: {}", refusal.code))
                        .and(super::update_failure(refusal))
                })?;
                print_line("Reservation updated.")
            }
        }
    }

    fn read_edit(&self, pairs: &[Pair], consequence: &str) -> Outcome<ReservationEdit> {
        let mut edit = reservation::parse_pairs(pairs, now(), &clock::ZONE)
            .map_err(|bad| Failure::error(format_args!("{}.  {consequence}", bad.headline)).and_error(bad.cause))?;
        edit.force |= self.settings.force;
        Ok(edit)
    }

    fn print_forecast(&self, forecast: ReservationForecast) -> Outcome {
        self.warn(forecast.warnings);
        Output::with(|out| {
            self.write_record(out, &describe_reservation::reservation(&forecast.reservation))?;
            forecast.overlaps.iter().try_for_each(|overlap| writeln!(out, "{}", printable(overlap)))?;
            for delayed in &forecast.delayed {
                let (job, user, planned) = (&delayed.job, printable(&delayed.user), clock::show(delayed.planned));
                match delayed.would_start.map(clock::show) {
                    Some(start) => writeln!(out, "Job {job} of {user} would start at {start} instead of {planned}.")?,
                    None => writeln!(out, "Job {job} of {user} would lose its planned start at {planned}.")?,
                }
            }
            if forecast.delayed.is_empty() {
                writeln!(out, "No queued job would be delayed.")?;
            }
            writeln!(out, "This was a test: nothing has changed.")
        })
    }
}

/// Controllers have no user database, so users and groups are checked here, and numbers become names. A name that is
/// being removed may belong to someone who has left.
fn resolve_names(mut edit: ReservationEdit) -> Result<Box<ReservationEdit>, Refusal> {
    for access in &mut edit.access {
        let (find, what): (fn(&str) -> Option<String>, _) = match access.list {
            AccessKind::Users => (users::user_name, "user"),
            AccessKind::Groups => (users::group_name, "group"),
            _ => continue,
        };
        for name in &mut access.names {
            match find(name) {
                Some(found) => *name = found,
                None if access.op == Op::Remove => {}
                None => return Err(RefusalCode::InvalidUser.because(format!("this host knows no {what} \"{name}\""))),
            }
        }
    }
    Ok(Box::new(edit))
}
