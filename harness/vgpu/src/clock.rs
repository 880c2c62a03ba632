//! Vector clocks, which say what a stream, an event or the host comes after.

use std::sync::Arc;

/// A stream, by its handle. It stays in clocks after the stream is destroyed.
pub(crate) type Timeline = usize;

/// A set of work: for each stream, all up to some [`Work::id`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Clock(Vec<(Timeline, u64)>);

impl Clock {
    /// The id up to which it holds a stream's work, or 0.
    pub fn of(&self, stream: Timeline) -> u64 {
        self.0.binary_search_by_key(&stream, |entry| entry.0).map_or(0, |at| self.0[at].1)
    }

    pub fn covers(&self, work: &Work) -> bool {
        self.of(work.stream) >= work.id
    }

    pub fn add(&mut self, stream: Timeline, id: u64) {
        match self.0.binary_search_by_key(&stream, |entry| entry.0) {
            Ok(at) => self.0[at].1 = self.0[at].1.max(id),
            Err(at) => self.0.insert(at, (stream, id)),
        }
    }

    pub fn join(&mut self, other: &Clock) {
        other.iter().for_each(|(stream, id)| self.add(stream, id));
    }

    pub fn iter(&self) -> impl Iterator<Item = (Timeline, u64)> {
        self.0.iter().copied()
    }

    pub fn retain(&mut self, keep: impl Fn(Timeline, u64) -> bool) {
        self.0.retain(|&(stream, id)| keep(stream, id));
    }
}

/// The place in the order of one launch, copy or other piece of work on a stream.
pub(crate) struct Work {
    /// Counted from 1 over all streams, in order of submission.
    pub id: u64,
    pub stream: Timeline,
    /// All that must be over before it starts.
    pub after: Clock,
    /// Such as "kernel `scale` on the default stream".
    pub description: Arc<str>,
}

impl Work {
    /// This work and all that it comes after.
    pub fn completion(&self) -> Clock {
        let mut clock = self.after.clone();
        clock.add(self.stream, self.id);
        clock
    }
}
