//! Lowers the rules of alignment that go beyond an access being aligned to its own size.

use kernelproof_ptx::{Instruction, Operand};

use super::{
    kernel::Action,
    lower::{Lowered, Lowering, has, malformed, operand},
};
use crate::isa::{Type, wmma};

impl<'a> Lowering<'a> {
    pub fn require_aligned(&mut self, address: Lowered<&'a Operand>, what: &'static str, bytes: u32) -> Lowered {
        let address = self.address(address?)?;
        let sum = self.sum(address.base, address.offset)?;
        self.emit(Action::RequireAligned { what, bytes }, &[], &[sum]);
        Ok(())
    }

    /// The PTX manual asks that every row of the matrix be aligned to the size of a lane's fragment. The programming
    /// guide asks for 32 bytes at the start, but allows any stride of 16 bytes, and padded tiles rely on that. So this
    /// requires what both do.
    pub fn require_wmma_alignment(&mut self, instruction: &'a Instruction) -> Lowered {
        let fragment = wmma::transferred(instruction).ok_or_else(|| malformed(instruction))?;
        let bytes = fragment.registers().iter().map(|register| register.bits() / 8).sum::<u32>();
        let address = operand(instruction, has(instruction, "load").into());
        self.require_aligned(address, "the address of a wmma matrix", bytes.min(32))?;
        if let Some(stride) = instruction.operands.get(2) {
            let (elements, width) = (self.source(stride, Type::U32)?, self.value((fragment.ty.bits() / 8).into()));
            let stride = self.temporary();
            self.synthesise("mul.lo.u32", &[stride], &[elements, width])?;
            self.emit(
                Action::RequireAligned { what: "the stride of a wmma matrix", bytes: bytes.min(16) },
                &[],
                &[stride],
            );
        }
        Ok(())
    }
}
