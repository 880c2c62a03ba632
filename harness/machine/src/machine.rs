//! The machine: its memory and its records, and how a launch is run on them.
//!
//! A launch takes three steps, so that whoever shares a machine between threads need not lock it while a kernel runs.
//! [`Machine::prepare`] takes a snapshot of memory, [`Job::run`] executes on that, and [`Machine::commit`] applies the
//! result. The launch then counts as having run, whole, at the moment of its commit.

use std::collections::BTreeMap;

use kernelproof_ptx::Space;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    check::Checkers,
    coverage::{LaunchedKernels, Tally},
    exec::{Part, execute},
    finding::{Fault, FindingKind, Findings},
    launch::{Launch, LaunchRequest},
    memory::{Footprint, Memory, Origin, OutOfMemory, Owner, address, repeating},
    overlap::InFlight,
    program::{Module, plain_name},
    settings::{Settings, Stats},
    unused_loads::{self, ThreadsByOp},
};

/// For how many launches a buffer remembers who stored where.
const LOGGED_LAUNCHES: usize = 4;

/// Some devices that share one address space.
pub struct Machine {
    pub memory: Memory,
    pub settings: Settings,
    pub stats: Stats,
    pub findings: Findings,
    /// The volatile and relaxed loads that returned an older value since the machine was last configured. The memory
    /// model allows that, so they are no findings, but they may explain a wrong result.
    pub stale_reads: Findings,
    pub coverage: Tally,
    /// The kernels that have run since the machine was last configured.
    pub launched: LaunchedKernels,
    /// The instructions ever run, which stand in for time.
    pub clock: u64,
    /// The launches ever committed.
    launches: u64,
    /// The starts of the heap allocations made since the machine was configured, if its launches may be partial.
    heap_allocations: FxHashSet<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    #[error("the PTX cannot be read: {0}")]
    Syntax(#[from] kernelproof_ptx::Error),
    #[error("the virtual GPU does not support {0}")]
    Unsupported(String),
    #[error(transparent)]
    OutOfMemory(#[from] OutOfMemory),
}

/// The managed variables of a program. Each exists once, on however many devices the program is loaded.
#[derive(Clone)]
pub struct Managed {
    parent: usize,
    pub addresses: FxHashMap<String, u64>,
}

impl Managed {
    /// None yet. They will belong to `parent`.
    pub fn new(parent: usize) -> Managed {
        Managed { parent, addresses: FxHashMap::default() }
    }
}

/// A launch that is ready to run, and needs nothing more of its machine.
pub struct Job(Launch);

/// A launch that has run, but has not changed its machine yet.
pub struct FinishedJob {
    launch: Launch,
    parts: Vec<Part>,
}

/// What a launch did, beside its changes to the machine.
#[derive(Debug, Default)]
pub struct Effects {
    /// What stopped the kernel, if anything did. The machine's findings say more.
    pub fault: Option<Fault>,
    /// The memory that it used, by the buffer's start.
    pub footprints: BTreeMap<u64, Footprint>,
    /// The starts of the heap allocations that are over. Whoever commits the launch frees them, and may look at them first.
    pub freed: Vec<u64>,
    /// The output of the kernel's `printf`.
    pub printed: Vec<u8>,
    /// What a programmatic dependent launch behind it would have to wait for.
    pub in_flight: InFlight,
}

impl Job {
    pub fn run(self) -> FinishedJob {
        let Job(mut launch) = self;
        let mut parts = execute::<Checkers>(&launch);
        if parts.iter().flat_map(|part| &part.findings).any(|finding| finding.kind == FindingKind::Race) {
            let (stored, warps) =
                (Vec::from_iter(parts.iter().map(|part| &part.stored)), launch.geometry.threads().div_ceil(32));
            launch.unused_loads = unused_loads::find(&launch.kernel.stored_loads, warps as usize, &stored);
            if !launch.unused_loads.is_empty() {
                parts = execute::<Checkers>(&launch);
            }
        }
        FinishedJob { parts, launch }
    }
}

impl FinishedJob {
    /// Whether the kernel got stuck in a loop that reads memory, which something outside the launch might yet change.
    pub fn waits_for_memory(&self) -> bool {
        let mut findings = self.parts.iter().flat_map(|part| &part.findings);
        self.launch.kernel.polls && findings.any(|finding| finding.kind == FindingKind::EndlessLoop)
    }
}

impl Machine {
    pub fn new(devices: usize, bytes_each: u64) -> Machine {
        let (settings, stats, findings, stale_reads, coverage, launched) = Default::default();
        Machine {
            memory: Memory::new(devices, bytes_each),
            settings,
            stats,
            findings,
            stale_reads,
            coverage,
            launched,
            clock: 0,
            launches: 0,
            heap_allocations: FxHashSet::default(),
        }
    }

    /// Changes the settings, and zeroes the statistics.
    pub fn configure(&mut self, settings: Settings) {
        // Abandoned allocations would fill the heap for later launches.
        let made = std::mem::take(&mut self.heap_allocations);
        made.into_iter().filter(|_| self.stats.partial).for_each(|start| self.memory.free(start));
        (self.settings, self.stats) = (settings, Stats::default());
        (self.stale_reads, self.launched) = Default::default();
        self.memory.allocation_failed = false;
    }

    /// Whether a buffer is a heap allocation that a skipped block might have freed.
    pub fn is_abandoned(&self, start: u64) -> bool {
        self.stats.partial && self.heap_allocations.contains(&start)
    }

    /// Parses a module, and allocates and initialises its variables on a device. They belong to `parent`, so
    /// [`Memory::free_children_of`] frees them.
    pub fn load(&mut self, ptx: &str, device: usize, parent: usize) -> Result<Module, LoadError> {
        self.load_sharing(ptx, device, parent, &mut Managed::new(parent))
    }

    /// Like [`Machine::load`], but the module's managed variables are those of `managed`, which gains any that it lacks.
    pub fn load_sharing(
        &mut self,
        ptx: &str,
        device: usize,
        parent: usize,
        managed: &mut Managed,
    ) -> Result<Module, LoadError> {
        let (mut module, earlier) = (Module::parse(ptx)?, managed.addresses.clone());
        let (mut addresses, mut constants) = (FxHashMap::default(), 0);
        for (variable, bytes) in module.globals() {
            if variable.is_managed {
                if !earlier.contains_key(&variable.name) {
                    let (origin, parent) = (Origin::ManagedVariable, managed.parent);
                    let owner = Owner { origin, parent, ..Owner::named(&plain_name(&variable.name), device) };
                    managed
                        .addresses
                        .insert(variable.name.clone(), self.memory.allocate_on_host(owner, bytes as usize)?);
                }
                addresses.insert(variable.name.clone(), managed.addresses[&variable.name]);
                continue;
            }
            let origin = if variable.space == Space::Const { Origin::Constant } else { Origin::Variable };
            let owner = Owner { origin, parent, ..Owner::named(&plain_name(&variable.name), device) };
            // PTX may keep the address of a constant in 32 bits, so those alone must tell constants apart.
            let low_bits = if origin == Origin::Constant { address::segment_start(constants) } else { 0 };
            constants += usize::from(origin == Origin::Constant);
            let start = self.memory.allocate(owner, bytes, low_bits, Some(repeating(vec![0])))?;
            addresses.insert(variable.name.clone(), start);
        }
        module.addresses = addresses;
        for (variable, _) in module.globals().filter(|(variable, _)| !earlier.contains_key(&variable.name)) {
            let start = module.addresses[&variable.name];
            let bytes = module.initial_bytes(variable).map_err(LoadError::Unsupported)?;
            if !bytes.is_empty() {
                self.memory.resolved(start).upload(start, &bytes);
            }
        }
        Ok(module)
    }

    /// Prepares, runs and commits a launch.
    pub fn launch(&mut self, request: LaunchRequest) -> Effects {
        let effects =
            self.commit(self.prepare(request).run()).expect("nothing else can change memory during this call");
        effects.freed.iter().for_each(|&start| self.memory.free(start));
        effects
    }

    pub fn prepare(&self, request: LaunchRequest) -> Job {
        let budget = self.settings.max_instructions.saturating_sub(self.stats.instructions);
        let (memory, settings) = (self.memory.clone(), self.settings);
        Job(Launch {
            request,
            memory,
            settings,
            budget,
            incomplete: self.stats.partial,
            unused_loads: ThreadsByOp::default(),
        })
    }

    /// Applies a job that this machine prepared. If memory that the kernel read has changed or was freed since then,
    /// this does nothing and returns `None`, and the launch must be prepared and run again.
    pub fn commit(&mut self, FinishedJob { launch, parts }: FinishedJob) -> Option<Effects> {
        if !parts.iter().all(|part| self.memory.agrees_with(&launch.memory, &part.changes)) {
            return None;
        }
        let (mut effects, mut changes, mut logs) = (Effects::default(), Vec::new(), Vec::new());
        let (mut overlaps, skips_blocks) = (Vec::new(), parts.iter().any(|part| part.incomplete));
        for part in parts {
            self.stats.instructions += part.instructions;
            self.stats.instructions_since_progress = part.instructions_since_progress;
            self.stats.partial |= part.incomplete;
            self.clock += part.instructions;
            part.findings.into_iter().for_each(|finding| self.findings.push(finding));
            part.stale_reads.into_iter().for_each(|read| self.stale_reads.push(read));
            if launch.settings.checks {
                self.coverage.add(&launch.kernel, &part.counts);
            }
            effects.fault = effects.fault.or(part.fault);
            effects.printed.extend(part.printed);
            for (start, footprint) in part.changes.footprints() {
                effects.footprints.entry(start).or_default().add(footprint);
            }
            effects.freed.extend(&part.changes.freed);
            let allocated = part.changes.allocated.iter().map(|buffer| buffer.extent().start);
            if part.fault.is_some() {
                // The kernel never had the chance to free these, and they would fill the heap for later ones.
                effects.freed.extend(allocated);
            } else if launch.settings.partial {
                self.heap_allocations.extend(allocated);
            }
            logs.extend(part.store_logs.into_iter().filter(|(start, _)| effects.footprints.contains_key(start)));
            changes.push(part.changes);
            overlaps.push(part.overlap);
        }
        if launch.settings.checks {
            let whole = (!launch.kernel.triggers_dependents()).then_some(&effects.footprints);
            effects.in_flight =
                launch.prerequisites.then(launch.kernel.name.as_str().into(), &launch.memory, overlaps, whole);
        }
        self.launched.add(&launch.kernel, launch.cluster.is_some_and(|dims| dims != [1; 3]));
        self.memory.commit(launch.memory, changes, !launch.settings.partial);
        // A skipped block might have changed any other byte of an output, or added to a total. Those bytes now count as
        // unwritten, so that no later kernel is blamed for what it makes of their old values.
        for (&start, footprint) in effects.footprints.iter().filter(|(_, footprint)| skips_blocks && footprint.writes())
        {
            let written = &mut self.memory.resolved(start).written;
            let mut others = written.clone();
            others.remove(footprint.plain_writes());
            written.remove(&others);
        }
        self.stats.launches += 1;
        self.launches += 1;

        for (start, log) in logs {
            self.memory.resolved(start).store_logs.push((self.launches, log));
        }
        // A launch without checks logs nothing, which makes the older logs of what it wrote untrue.
        let kept = if launch.settings.checks { LOGGED_LAUNCHES } else { 0 };
        for (&start, _) in effects.footprints.iter().filter(|(_, footprint)| footprint.writes()) {
            let logs = &mut self.memory.resolved(start).store_logs;
            let stale: usize = logs.chunk_by(|a, b| a.0 == b.0).rev().skip(kept).map(<[_]>::len).sum();
            logs.drain(..stale);
        }
        Some(effects)
    }
}
