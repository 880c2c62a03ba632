//! Lowers `mbarrier`, which `cuda::barrier` and `cuda::pipeline` use, to atomics and loads on its 64-bit word.
//!
//! So waiting for one is polling. Transaction counts belong to TMA, and are absent.

use kernelproof_ptx::{Instruction, Operand};

use super::{
    kernel::{Access, Action, Atomic, AtomicKind, Guard, MemoryOrder, Reg, Route, Scope},
    lower::{Lowered, Lowering, has, operand, space_of},
};
use crate::isa::{self, Type};

/// The word holds the arrivals still pending, then the number expected in each phase, and then the phase's number.
const COUNT_BITS: u64 = 20;
const COUNT: u64 = (1 << COUNT_BITS) - 1;
const PHASE_SHIFT: u64 = 2 * COUNT_BITS;

pub(crate) fn phases_completed(word: u64) -> u64 {
    word >> PHASE_SHIFT
}

fn arrive(word: u64, arrivals: u64, _: u64) -> u64 {
    match (word & COUNT).wrapping_sub(arrivals) & COUNT {
        0 if arrivals > 0 => (word & !COUNT).wrapping_add(1 << PHASE_SHIFT) | word >> COUNT_BITS & COUNT,
        pending => word & !COUNT | pending,
    }
}

fn arrive_and_drop(word: u64, arrivals: u64, _: u64) -> u64 {
    arrive(word.wrapping_sub(arrivals << COUNT_BITS), arrivals, 0)
}

impl<'a> Lowering<'a> {
    /// Lowers an operation on an `mbarrier`. `None` if this instruction is not one.
    pub fn mbarrier(&mut self, instruction: &'a Instruction) -> Option<Lowered> {
        Some(match instruction.opcode.as_str() {
            "mbarrier" => self.mbarrier_operation(instruction),
            _ => return None,
        })
    }

    fn word(&mut self, instruction: &'a Instruction, index: usize) -> Lowered<(Access, Reg)> {
        self.needs(instruction, 80);
        let (access, base) = self.access(instruction, operand(instruction, index)?, space_of(instruction)?, (8, 1))?;
        // Unless they are relaxed, an arrival releases and a wait acquires.
        let orders = !has(instruction, "relaxed");
        let order = MemoryOrder { acquires: orders, releases: orders };
        Ok((Access { strong: Some(Scope::Block), order, route: Route::Mbarrier, ..access }, base))
    }

    fn update(
        &mut self,
        (access, base): (Access, Reg),
        (how, kind): (fn(u64, u64, u64) -> u64, AtomicKind),
        count: Reg,
        old: &[Reg],
    ) {
        let combine = isa::Atomic { operation: "arrive", ty: Type::B64, global: how, shared: how };
        self.emit(Action::Atomic(access, Atomic { combine, kind }), old, &[base, count]);
    }

    /// A wait is over when the phase's parity differs from the one that it names.
    fn wait(&mut self, instruction: &'a Instruction) -> Lowered {
        let (done, (access, base)) = (self.dest(operand(instruction, 0)?)?.0, self.word(instruction, 1)?);
        let awaited = self.source(operand(instruction, 2)?, Type::B64)?;
        let shift = self.value(if has(instruction, "parity") { PHASE_SHIFT } else { 0 });
        let [word, phase, succeeded] = [self.temporary(), self.temporary(), self.temporary()];
        let [zero, parity] = [self.value(0), self.value(1 << PHASE_SHIFT)];
        let guard = self.guard.take();
        self.synthesise("mov.b64", &[succeeded], &[zero])?;
        self.guard = guard;
        self.emit(Action::Load(Access { order: MemoryOrder::default(), ..access }), &[word], &[base]);
        self.synthesise("shl.b64", &[phase], &[awaited, shift])?;
        self.synthesise("xor.b64", &[word], &[word, phase])?;
        self.synthesise("and.b64", &[word], &[word, parity])?;
        self.synthesise("setp.ne.b64", &[succeeded], &[word, zero])?;
        self.synthesise("mov.b64", &[done], &[succeeded])?;
        // A wait that fails orders nothing, so only the lanes in which it succeeded repeat the load with its order.
        self.guard = Some(Guard { predicate: succeeded, negated: false });
        self.emit(Action::Load(access), &[], &[base]);
        Ok(())
    }

    fn mbarrier_operation(&mut self, instruction: &'a Instruction) -> Lowered {
        let beyond = has(instruction, "expect_tx") || has(instruction, "cluster");
        match instruction.modifiers.first().filter(|_| !beyond).map_or("", String::as_str) {
            "init" => {
                let (access, base) = self.word(instruction, 0)?;
                let count = self.source(operand(instruction, 1)?, Type::U32)?;
                let (both, word) = (self.value(1 << COUNT_BITS | 1), self.temporary());
                self.synthesise("mul.wide.u32", &[word], &[count, both])?;
                self.emit(Action::Store(Access { strong: None, ..access }), &[], &[base, word]);
                Ok(())
            }
            "pending_count" => {
                let count = self.dest(operand(instruction, 0)?)?.0;
                let sources = [self.source(operand(instruction, 1)?, Type::B64)?, self.value(COUNT)];
                self.synthesise("and.b64", &[count], &sources)
            }
            "inval" => self.plain(Action::Nothing),
            name @ ("arrive" | "arrive_drop") => {
                let (state, word) = (self.dest(operand(instruction, 0)?)?.0, self.word(instruction, 1)?);
                let count = instruction.operands.get(2).unwrap_or(&Operand::Number(kernelproof_ptx::Number::Int(1)));
                let count = self.source(count, Type::U32)?;
                let how = if name == "arrive" { arrive } else { arrive_and_drop };
                self.update(word, (how, AtomicKind::Arithmetic), count, &[state]);
                Ok(())
            }
            "test_wait" | "try_wait" => self.wait(instruction),
            _ => Err(instruction.mnemonic()),
        }
    }

    /// `cp.async.mbarrier.arrive`: the thread's copies are complete when the barrier's present phase is.
    pub fn arrive_after_copies(&mut self, instruction: &'a Instruction) -> Lowered {
        let (word, count) = (self.word(instruction, 0)?, self.value(has(instruction, "noinc").into()));
        self.update(word, (arrive, AtomicKind::ArriveOnCompletion), count, &[]);
        Ok(())
    }
}
