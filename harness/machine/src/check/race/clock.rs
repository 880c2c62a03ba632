//! Stamps, which say who made an access and when, and vector clocks, which are sets of accesses.

use std::sync::Arc;

use crate::program::Scope;

pub(super) type Time = u32;

/// For each lane of a warp, or each warp of a block, the time before which its accesses are included.
pub(super) type Times = [Time; 32];

pub(super) fn raise(ours: &mut Times, theirs: &Times) {
    ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours = (*ours).max(*theirs));
}

/// `time` for some lanes, and nothing for the others.
pub(super) fn only(lanes: u32, time: Time) -> Times {
    std::array::from_fn(|lane| if lanes >> lane & 1 == 1 { time } else { 0 })
}

/// An access: its time, its operation, whether it was atomic only within its block, and its thread. 0 is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp(pub u64);

impl Stamp {
    pub const NONE: Stamp = Stamp(0);

    #[inline]
    pub fn new(time: Time, pc: u32, scope: Option<Scope>, warp: usize) -> Stamp {
        let narrow = u64::from(scope == Some(Scope::Block));
        Stamp(u64::from(time) << 32 | u64::from(pc) << 11 | narrow << 10 | (warp as u64) << 5)
    }

    /// The same access by another lane, given that of lane 0.
    #[inline(always)]
    pub fn in_lane(self, lane: usize) -> Stamp {
        Stamp(self.0 | lane as u64)
    }

    #[inline]
    pub fn time(self) -> Time {
        (self.0 >> 32) as Time
    }

    pub fn pc(self) -> u32 {
        self.0 as u32 >> 11
    }

    pub fn is_block_scoped(self) -> bool {
        self.0 & 1 << 10 != 0
    }

    /// Whether the two differ at most in their lanes.
    #[inline]
    pub fn is_same_instruction(self, other: Stamp) -> bool {
        self.0 ^ other.0 < 32
    }

    #[inline]
    pub fn thread(self) -> u32 {
        self.0 as u32 & 1023
    }

    #[inline]
    pub fn warp(self) -> usize {
        self.thread() as usize / 32
    }

    #[inline]
    pub fn lane(self) -> usize {
        self.thread() as usize % 32
    }
}

/// The accesses of a block that one entry of a [`Clock`] is about.
#[derive(Clone, Copy)]
pub(super) enum Accesses {
    /// All, with a time for each warp.
    OfWarps,
    /// Those of one warp, with a time for each lane, as the next two have.
    OfLanes(usize),
    /// The asynchronous operations that a warp issued. They are included once they are known to be complete.
    Asynchronous(usize),
    /// A warp's reads whose values went into a shuffle or a vote.
    Exchanged(usize),
}

impl Accesses {
    fn key(self, block: u64) -> u64 {
        let part = match self {
            Accesses::OfLanes(warp) => warp,
            Accesses::Asynchronous(warp) => 32 + warp,
            Accesses::Exchanged(warp) => 64 + warp,
            Accesses::OfWarps => 96,
        };
        block << 8 >> 1 | part as u64
    }
}

/// A vector clock over all the threads of a launch.
///
/// A launch can have millions of threads, and a lock hands its clock to each in turn. So a clock is an immutable binary
/// trie whose nodes are shared: a copy costs nothing, and a join visits only the nodes in which two clocks differ.
#[derive(Clone, Default)]
pub(super) struct Clock(Option<Arc<Node>>);

struct Node {
    /// One of the keys below this node. They all agree with it above their `level` low bits.
    key: u64,
    level: u32,
    below: Below,
}

enum Below {
    Leaf(Box<Times>),
    Branch([Arc<Node>; 2]),
}

impl Clock {
    pub fn of(block: u64, accesses: Accesses, times: Times) -> Clock {
        Clock(Some(Arc::new(Node { key: accesses.key(block), level: 0, below: Below::Leaf(times.into()) })))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn join(&mut self, other: &Clock) {
        if let Some(theirs) = &other.0 {
            self.0 = Some(self.0.as_ref().map_or_else(|| theirs.clone(), |ours| join(ours, theirs)));
        }
    }

    pub fn get(&self, block: u64, accesses: Accesses) -> Option<&Times> {
        let (key, mut node) = (accesses.key(block), self.0.as_ref()?);
        loop {
            match &node.below {
                Below::Leaf(times) => return (node.key == key).then_some(times),
                Below::Branch(children) => node = &children[node.side(key)],
            }
        }
    }

    /// Whether an access that a thread of `block` made is among some accesses of the clock.
    pub fn has(&self, block: u64, accesses: Accesses, stamp: Stamp) -> bool {
        let index = if let Accesses::OfWarps = accesses { stamp.warp() } else { stamp.lane() };
        self.get(block, accesses).is_some_and(|times| stamp.time() < times[index])
    }

    /// The same for an ordinary access.
    pub fn covers(&self, block: u64, stamp: Stamp) -> bool {
        self.has(block, Accesses::OfWarps, stamp) || self.has(block, Accesses::OfLanes(stamp.warp()), stamp)
    }
}

impl Node {
    fn side(&self, key: u64) -> usize {
        (key >> (self.level - 1) & 1) as usize
    }

    fn spans(&self, other: &Node) -> bool {
        self.level >= other.level && (self.key ^ other.key) >> self.level == 0
    }
}

/// Gives back one of its arguments wherever it can, `theirs` first, so that clocks keep sharing their nodes.
fn join(ours: &Arc<Node>, theirs: &Arc<Node>) -> Arc<Node> {
    if Arc::ptr_eq(ours, theirs) {
        return theirs.clone();
    }
    let (wide, narrow) = if ours.level > theirs.level { (ours, theirs) } else { (theirs, ours) };
    if !wide.spans(narrow) {
        let level = (ours.key ^ theirs.key).ilog2() + 1;
        let children = if ours.key < theirs.key { [ours, theirs] } else { [theirs, ours] };
        return Arc::new(Node { key: ours.key, level, below: Below::Branch(children.map(Arc::clone)) });
    }
    let below = match (&ours.below, &theirs.below, &wide.below) {
        (Below::Leaf(a), Below::Leaf(b), _) => {
            let mut times = a.clone();
            raise(&mut times, b);
            Below::Leaf(times)
        }
        (Below::Branch(a), Below::Branch(b), _) if ours.level == theirs.level => {
            Below::Branch([join(&a[0], &b[0]), join(&a[1], &b[1])])
        }
        (_, _, Below::Branch(children)) => {
            let (mut children, side) = (children.clone(), wide.side(narrow.key));
            children[side] = join(narrow, &children[side]);
            Below::Branch(children)
        }
        (_, _, Below::Leaf(_)) => unreachable!("a leaf spans only a leaf"),
    };
    let is_result = |node: &&Arc<Node>| match (&node.below, &below) {
        (Below::Leaf(a), Below::Leaf(b)) => a == b,
        (Below::Branch(a), Below::Branch(b)) => Arc::ptr_eq(&a[0], &b[0]) && Arc::ptr_eq(&a[1], &b[1]),
        _ => false,
    };
    let existing = [theirs, ours].into_iter().find(is_result).cloned();
    existing.unwrap_or_else(|| Arc::new(Node { key: wide.key, level: wide.level, below }))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn clocks_join_as_plain_maps_do() {
        let mut state = 1_u64;
        let mut random = |below: u64| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) % below
        };
        let mut clocks = vec![(Clock::default(), BTreeMap::new()); 6];
        for _ in 0..2000 {
            let (block, warp, time) = (random(40) << random(20), random(3) as usize, 1 + random(1000) as Time);
            let single = (Clock::of(block, Accesses::OfLanes(warp), [time; 32]), [((block, warp), time)].into());
            let (theirs, entries) = if random(2) == 0 { single } else { clocks[random(6) as usize].clone() };
            let (clock, map) = &mut clocks[random(6) as usize];
            clock.join(&theirs);
            for (key, time) in entries {
                map.insert(key, map.get(&key).map_or(time, |&known: &Time| known.max(time)));
            }
            for &(block, warp) in map.keys().chain([&(block, warp)]) {
                assert_eq!(clock.get(block, Accesses::OfLanes(warp)).map(|times| &times[0]), map.get(&(block, warp)));
            }
        }
    }
}
