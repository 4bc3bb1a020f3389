//! Berth's replicated controller.
