//! Berth's pure core: cluster state, admission, the timeline and the passes.
