//! What jobs use of each lane.

use std::cell::RefCell;

use berth_model::{ReservationId, Resources, Window};
use ecow::EcoVec;

use super::Lane;
use super::bounds::Bounds;
use super::profile::Profile;

/// One job's use, running or planned.
#[derive(Clone, Debug, PartialEq)]
pub struct Booking {
    pub window: Window,
    /// The reservation whose claim this use counts against.
    pub within: Option<ReservationId>,
    pub amounts: Vec<(Lane, Resources)>,
}

/// A clone shares the lanes that neither copy changes, so a plan starts cheaply from the running jobs.
#[derive(Clone, Default)]
pub struct Bookings {
    lanes: Vec<Usage>,
    pub bounds: RefCell<Bounds>,
}

#[derive(Clone, Default)]
pub struct Usage {
    pub total: Profile,
    within: EcoVec<(ReservationId, Profile)>,
}

static UNUSED: Usage = Usage { total: Profile::EMPTY, within: EcoVec::new() };

impl Bookings {
    pub fn add(&mut self, booking: &Booking) {
        booking.amounts.iter().for_each(|&(lane, amount)| self.change(lane, booking, amount));
    }

    pub fn remove(&mut self, booking: &Booking) {
        self.bounds.get_mut().forget(booking);
        booking.amounts.iter().for_each(|&(lane, amount)| self.change(lane, booking, Resources::NONE - amount));
    }

    #[inline]
    pub fn usage(&self, lane: Lane) -> &Usage {
        self.lanes.get(lane.0).unwrap_or(&UNUSED)
    }

    fn change(&mut self, lane: Lane, booking: &Booking, amount: Resources) {
        if self.lanes.len() <= lane.0 {
            self.lanes.resize(lane.0 + 1, Usage::default());
        }
        let usage = &mut self.lanes[lane.0];
        usage.total.add(booking.window, amount);
        if let Some(reservation) = booking.within {
            let position = usage.within.iter().position(|(id, _)| *id == reservation).unwrap_or_else(|| {
                usage.within.push((reservation, Profile::EMPTY));
                usage.within.len() - 1
            });
            usage.within.make_mut()[position].1.add(booking.window, amount);
            usage.within.retain(|(_, profile)| !profile.is_empty());
        }
    }
}

impl Usage {
    pub fn within(&self, reservation: ReservationId) -> &Profile {
        self.within.iter().find(|(id, _)| *id == reservation).map_or(&UNUSED.total, |(_, profile)| profile)
    }
}
