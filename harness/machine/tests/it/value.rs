//! Machines share nothing, and a launch changes its machine only when it is committed.

use kernelproof_machine::{
    Arch, Fault, FindingKind, Geometry, LaunchRequest, Machine,
    memory::{Owner, repeating},
};

/// Each thread adds 1 to its own word of the buffer, and then 1 to a variable.
const PTX: &str = ".version 8.0 .target sm_80 .address_size 64 .global .u32 calls;
    .entry count(.param .u64 p) { .reg .b64 a; .reg .b32 t, v;
    ld.param.u64 a, [p]; mov.u32 t, %tid.x; mad.wide.u32 a, t, 4, a;
    ld.global.u32 v, [a]; add.u32 v, v, 1; st.global.u32 [a], v; red.global.add.u32 [calls], 1; }";

struct Counter {
    machine: Machine,
    request: LaunchRequest,
    buffer: u64,
    calls: u64,
}

impl Counter {
    /// A machine with a buffer of four words, and a launch of some threads on it.
    fn new(threads: u32) -> Counter {
        let mut machine = Machine::new(1, 1 << 20);
        let module = machine.load(PTX, 0, 0).unwrap();
        let buffer = machine.memory.allocate(Owner::named("x", 0), 16, 0, Some(repeating(vec![0]))).unwrap();
        let (kernel, params) = (module.kernel("count").unwrap().into(), vec![buffer.to_le_bytes().to_vec()]);
        let geometry = Geometry { grid: [1; 3], block: [threads, 1, 1] };
        let request = LaunchRequest::new(kernel, geometry, params, Arch(80).limits().unwrap());
        Counter { machine, request, buffer, calls: module.addresses["calls"] }
    }

    fn launch(&mut self) -> Option<Fault> {
        self.machine.launch(self.request.clone()).fault
    }

    fn word(&self, address: u64) -> u32 {
        let mut bytes = [0; 4];
        self.machine.memory.containing(address).unwrap().store.read(address, &mut bytes);
        u32::from_le_bytes(bytes)
    }
}

#[test]
fn two_machines_run_at_once_and_share_nothing() {
    let (mut correct, mut overrunning) = (Counter::new(4), Counter::new(5));
    assert_eq!(correct.buffer, overrunning.buffer, "each has an address space of its own");
    std::thread::scope(|scope| {
        scope.spawn(|| (0..20).for_each(|_| assert_eq!(correct.launch(), None)));
        scope.spawn(|| (0..3).for_each(|_| assert_eq!(overrunning.launch(), Some(Fault::IllegalAddress))));
    });
    assert_eq!([correct.word(correct.buffer), correct.word(correct.calls)], [20, 80]);
    assert_eq!([overrunning.word(overrunning.buffer), overrunning.word(overrunning.calls)], [0, 0]);
    assert_eq!([correct.machine.stats.launches, overrunning.machine.stats.launches], [20, 3]);
    assert_eq!(correct.machine.findings.take(), []);
    assert_eq!(overrunning.machine.findings.take()[0].kind, FindingKind::OutOfBounds);
}

#[test]
fn a_job_that_read_what_has_since_changed_is_refused_and_leaves_no_trace() {
    let mut counter = Counter::new(4);
    let [first, second] = [(); 2].map(|()| counter.machine.prepare(counter.request.clone()).run());
    assert_eq!(counter.word(counter.buffer), 0);
    assert!(counter.machine.commit(first).is_some());
    let stats = counter.machine.stats;
    assert!(counter.machine.commit(second).is_none());
    assert_eq!((counter.word(counter.buffer), counter.word(counter.calls), counter.machine.stats), (1, 4, stats));
}
