//! Seeded damage to good input, which reaches further into a parser than random characters do.

const ROUNDS: usize = 3000;
const PIECES: &str =
    "- -- = : , . % # \\ / ' \" [ ] ( ) + 0 -1 1e99 NaN 4294967296 99999999999999999999 é \u{feff} \0 \t \r \n";

fn damaged(good: &str) -> impl Iterator<Item = String> {
    let (mut rng, pieces) = (fastrand::Rng::with_seed(1), PIECES.split(' ').chain([" ", ""]).collect::<Vec<_>>());
    std::iter::repeat_n(good, ROUNDS).map(move |good| {
        let mut text = good.to_owned();
        for _ in 0..rng.usize(1..4) {
            let start = text.floor_char_boundary(rng.usize(..=text.len()));
            let end = text.floor_char_boundary(start + rng.usize(..4));
            text.replace_range(start..end, pieces[rng.usize(..pieces.len())]);
        }
        text
    })
}

/// `accepts` must not panic, and must take some of the damaged texts and refuse others, or it was not reached.
#[track_caller]
pub fn assert_survives(good: &str, accepts: impl Fn(&str) -> bool) {
    assert!(accepts(good));
    let accepted = damaged(good).filter(|text| accepts(text)).count();
    assert!((1..ROUNDS).contains(&accepted), "{accepted} of {ROUNDS} were accepted");
}
