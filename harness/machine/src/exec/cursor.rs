//! One warp while it executes: all that it can reach, how it tells the observer of events, and how it stops.

use crate::{
    event::{Event, Interrupt, Observer, RegisterEvent, Report},
    finding::{Fault, Finding, FindingKind},
    lanes::{self, Row},
    launch::Launch,
    memory::{
        Region,
        address::{ALLOCA_SEGMENTS, Place, Space},
    },
    program::{Kernel, Reg},
    state::{BlockState, Context, RunState, Warp},
};

/// Why execution cannot go on.
#[expect(clippy::large_enum_variant, reason = "it is always boxed")]
pub(super) enum Stop {
    Fault(Finding, Fault),
    /// The observer needs the launch to be run again.
    Restart,
    /// In a partial run, the block has had its share or depends on something that was skipped. In a stretch on another
    /// core, it has an atomic operation that cannot be put off.
    CutShort,
}

pub(super) type Flow<T = ()> = Result<T, Box<Stop>>;

/// Where the running lanes go after an operation.
pub(super) enum Next {
    Step,
    Jump(u32),
    /// They have been parked, or have exited.
    Parked,
}

/// A run's observer, and what it has reported.
pub(super) struct Observation<O> {
    pub observer: O,
    pub report: Report,
}

impl<O: Observer> Observation<O> {
    #[inline(always)]
    pub fn send(&mut self, event: &Event, at: &Context) -> Flow {
        self.observer.observe(event, at, &mut self.report).map_err(|interrupt| match interrupt {
            Interrupt::Restart => Box::new(Stop::Restart),
            Interrupt::CutShort => Box::new(Stop::CutShort),
        })
    }
}

pub(super) struct Cursor<'r, 'a, O> {
    pub launch: &'a Launch,
    pub kernel: &'a Kernel,
    pub run: &'r mut RunState<'a>,
    pub block: &'r mut BlockState<'a>,
    pub warp: &'r mut Warp<'a>,
    pub observation: &'r mut Observation<O>,
    /// The operation being executed.
    pub pc: u32,
}

impl<'a, O: Observer> Cursor<'_, 'a, O> {
    #[inline(always)]
    pub fn context(&self) -> Context<'_> {
        Context::new(self.run, self.block, self.warp, self.pc)
    }

    #[inline(always)]
    pub fn notify(&mut self, event: Event) -> Flow {
        self.observation.send(&event, &Context::new(self.run, self.block, self.warp, self.pc))
    }

    /// Whether the observer needs every operation of this warp, which rules out the short cuts.
    #[inline(always)]
    pub fn is_followed(&self) -> bool {
        self.observation.observer.follows_registers(self.block.slot, self.warp.index)
    }

    /// Tells the observer of a change to registers, if it follows this warp or the change may make it start to.
    #[inline(always)]
    pub fn notify_registers(&mut self, event: RegisterEvent) {
        if matches!(event, RegisterEvent::AbsentLane { .. } | RegisterEvent::Wgmma { unwritten: [_, ..], .. })
            || self.is_followed()
        {
            self.observation
                .observer
                .observe_registers(&event, &Context::new(self.run, self.block, self.warp, self.pc));
        }
    }

    /// Stops the launch, with a finding at the present operation in one lane.
    #[cold]
    pub fn fault(&self, kind: FindingKind, fault: Fault, lane: usize, message: String) -> Box<Stop> {
        let site = Some(self.context().site(self.pc, lane));
        Box::new(Stop::Fault(Finding::new(kind, message, site, None), fault))
    }

    /// Gives some lanes of a row defined values.
    pub fn set(&mut self, row: Reg, lanes: u32, value: impl Fn(usize) -> u64) {
        self.notify_registers(RegisterEvent::Assign { row, lanes });
        let row = self.warp.row_mut(row);
        if lanes == lanes::ALL {
            row.0 = lanes::by_lane!(|lane| value(lane));
        } else {
            lanes::each(lanes).for_each(|lane| row.0[lane] = value(lane));
        }
    }

    /// A region of memory, and the warp's registers.
    #[inline]
    pub fn region(&mut self, place: Place) -> (&mut Region<'a>, &mut [Row]) {
        let region = match place.space {
            Space::Global => &mut self.run.view.pages[place.index].region,
            Space::Shared => &mut self.block.memory[place.index],
            Space::Local if place.index >= ALLOCA_SEGMENTS.start => {
                &mut self.warp.allocas.by_segment.get_mut(&place.index).expect("it was located").region
            }
            Space::Cluster => {
                let (rank, segment) = place.rank_and_segment();
                &mut self.block.neighbours[rank][segment]
            }
            Space::Local => &mut self.warp.frames[place.index],
            Space::Param => &mut self.run.params[place.index],
        };
        (region, &mut self.warp.state.rows)
    }
}
