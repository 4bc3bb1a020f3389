//! Conflict detection equals a comparison of every occurrence, over years and across daylight saving.

use berth_model::{Answer, Query, Recurrence, RefusalCode, Repeat, Span, Time, WallTime, Window};
use fastrand::Rng;

use crate::seeds::{for_seeds, one_in, pick, trace};
use crate::site::{Site, assert_says};
use crate::wall_clock::WallClock;

const ZONES: [&str; 3] = ["Europe/Stockholm", "America/New_York", "Australia/Lord_Howe"];
const YEARS: Span = Span::days(4 * 365);
/// The words for a part of the machine, with the size of the part and of the whole.
const WHOLE_NODE: (&str, i32) = ("Nodes=n1", 4);
const PARTS: [&str; 3] = ["Nodes=n1 CoreCnt=", "Nodes=n1 TRES=gres/gpu=", "Licenses=matlab:"];

struct Wish {
    words: String,
    windows: Vec<Window>,
    amount: i32,
}

#[test]
fn a_reservation_is_refused_exactly_when_some_occurrence_collides() {
    for_seeds(40, |rng| {
        let zone = pick(rng, &ZONES);
        let mut site = Site::new(&format!(
            "TimeZone={zone};Licenses=matlab:4;NodeName=n1 CPUs=4 Gres=gpu:4;PartitionName=p Nodes=ALL"
        ));
        let (clock, range) = (WallClock::of(&site.zone), Window::new(site.now(), site.now() + YEARS));
        let changes = site.zone.following(site.now().timestamp()).take(6).map(|change| Time::from(change.timestamp()));
        let changes: Vec<Time> = changes.collect();
        let (part, focus) = (rng.bool().then(|| pick(rng, &PARTS)), pick(rng, &changes));
        let mut accepted: Vec<Wish> = Vec::new();
        for number in 0..8 {
            let near = if one_in(rng, 4) { pick(rng, &changes) } else { focus };
            let Some(wish) = wish(rng, &clock, range, near, part) else { continue };
            let outcome = site.try_reserve(&format!("Res=r{number} Users=ada {}", wish.words));
            trace(|| format!("{zone} {} -> {outcome:?}", wish.words));
            match (outcome, first_collision(&accepted, &wish)) {
                (Ok(name), None) => {
                    let around = Window::new(near - Span::days(10), near + Span::days(10));
                    let expected = wish.windows.iter().copied().filter(|window| window.overlaps(around));
                    assert_eq!(shown_occurrences(&mut site, &name, around), expected.collect::<Vec<_>>());
                    accepted.push(wish);
                }
                (Err(refusal), Some(at)) => {
                    assert_eq!(refusal.code, RefusalCode::ReservationOverlap, "{refusal}");
                    assert_says(refusal.detail, &[&format!(" at {}", site.show(at))]);
                }
                (outcome, collision) => panic!("{outcome:?}, and the first collision is {collision:?}"),
            }
        }
    });
}

/// A reservation that tends to lie near a change of the clock. `None` if it has no occurrence.
fn wish(rng: &mut Rng, clock: &WallClock, range: Window, change: Time, part: Option<&str>) -> Option<Wish> {
    let text = |reading: Time| WallTime(reading).civil().to_string();
    let days = pick(rng, &[0, 0, -1, 1, -7, -6, -3, 200]);
    let quarters = if one_in(rng, 3) { rng.i64(-48..48) } else { rng.i64(-16..8) };
    let start = clock.reading(change) + Span::days(days) + Span::minutes(15 * quarters);
    let repeats = [Repeat::Daily, Repeat::Weekday, Repeat::Weekend, Repeat::Weekly, Repeat::Weekly, Repeat::Hourly];
    let repeat = (!one_in(rng, 3)).then(|| pick(rng, &repeats));
    let minutes = match repeat {
        Some(Repeat::Hourly) => pick(rng, &[10, 15, 30, 60]),
        Some(Repeat::Weekly) | None if one_in(rng, 5) => pick(rng, &[30 * 60, 6 * 24 * 60, 7 * 24 * 60]),
        _ => pick(rng, &[15, 15, 30, 45, 60, 90, 300, 720, 1440]),
    };
    // A reading that does not exist would be sent as the moment of the change, and anchor the series there.
    let start = clock.reading(clock.reaches(start));
    let amount = if part.is_some() { rng.i32(1..=3) } else { WHOLE_NODE.1 };
    let what = part.map_or(WHOLE_NODE.0.into(), |part| format!("{part}{amount}"));
    let mut words = format!("{what} StartTime={} Duration={minutes}", text(start));
    let Some(repeat) = repeat else {
        let start = clock.reaches(start);
        return Some(Wish { words, windows: vec![Window::new(start, start + Span::minutes(minutes))], amount });
    };

    words += &format!(" Flags={repeat}");
    let mut series =
        Recurrence { repeat, anchor: WallTime(start), length: Span::minutes(minutes), until: None, skipped: vec![] };
    if one_in(rng, 3) || (repeat == Repeat::Hourly && !one_in(rng, 4)) {
        let last_day = WallTime(start + Span::days(pick(rng, &[0, 1, 6, 7, 8, 30, 210]))).civil().date();
        words += &format!(" Until={last_day}");
        series.until = Some(WallTime::midnight(last_day.tomorrow().unwrap()));
    }
    let early = Window::new(range.start, clock.reaches(start) + Span::days(30));
    for _ in 0..pick(rng, &[0, 0, 1, 2, 5]) {
        let windows = clock.occurrences(&series, early);
        let plain = |window: &&Window| (clock.reading(window.start) - start).0 % repeat.period().0 == 0;
        if let Some(window) = windows.get(rng.usize(..3)).filter(plain) {
            words += &format!(" Skip={}", text(clock.reading(window.start)));
            series.skipped.push(WallTime(clock.reading(window.start)));
        }
    }
    let windows = clock.occurrences(&series, range);
    (!windows.is_empty()).then_some(Wish { words, windows, amount })
}

fn first_collision(accepted: &[Wish], new: &Wish) -> Option<Time> {
    let mut edges = Vec::new();
    for wish in accepted.iter().chain([new]) {
        edges.extend(
            wish.windows.iter().flat_map(|window| [(window.start.0, wish.amount), (window.end.0, -wish.amount)]),
        );
    }
    edges.sort();
    let mut used = 0;
    let over = edges.into_iter().find(|(_, change)| {
        used += change;
        used > WHOLE_NODE.1
    });
    over.map(|(at, _)| Time(at))
}

fn shown_occurrences(site: &mut Site, name: &str, range: Window) -> Vec<Window> {
    let Answer::Reservations(rows) = site.ask(Query::Reservations { occurrences_in: Some(range) }) else { panic!() };
    rows.into_iter().find(|row| row.reservation.name == name).unwrap().occurrences
}
