//! Things that are costly to make, kept for a while after their use.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

pub struct Spares<Key, Spare> {
    kept_for: Duration,
    kept: RefCell<Vec<(Key, Instant, Spare)>>,
}

impl<Key: PartialEq + 'static, Spare: 'static> Spares<Key, Spare> {
    pub fn new(kept_for: Duration) -> Rc<Self> {
        Rc::new(Spares { kept_for, kept: RefCell::default() })
    }

    pub fn keep(self: &Rc<Self>, key: Key, spare: Spare) {
        self.kept.borrow_mut().push((key, Instant::now(), spare));
        let spares = self.clone();
        actix::spawn(async move {
            tokio::time::sleep(spares.kept_for).await;
            spares.kept.borrow_mut().retain(|(_, since, _)| since.elapsed() < spares.kept_for);
        });
    }

    /// The newest, so that those which are not needed run out.
    pub fn take(&self, key: &Key) -> Option<Spare> {
        let mut kept = self.kept.borrow_mut();
        kept.iter().rposition(|(other, ..)| other == key).map(|index| kept.remove(index).2)
    }
}
