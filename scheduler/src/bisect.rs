//! Binary search over numbers.

use std::ops::RangeInclusive;

/// The last number for which `holds`, given that it does for the first and never again once it has not.
#[inline]
pub fn last_that(range: RangeInclusive<i64>, mut holds: impl FnMut(i64) -> bool) -> i64 {
    let (mut good, mut most) = range.into_inner();
    while good < most {
        let middle = good.midpoint(most).max(good + 1);
        if holds(middle) { good = middle } else { most = middle - 1 }
    }
    good
}

#[test]
fn every_edge_in_a_range_is_found() {
    for (first, last) in [(0, 0), (0, 1), (1, 20), (i64::MAX - 9, i64::MAX)] {
        (first..=last).for_each(|edge| assert_eq!(last_that(first..=last, |number| number <= edge), edge));
    }
}
