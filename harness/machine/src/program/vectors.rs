//! Lowers vector registers, such as `.reg .v4 .f32 v`, to one register for each element.

use kernelproof_ptx::{Instruction, Operand, Statement};

use super::{
    lower::{Lowered, Lowering, has, malformed, operand},
    symbols::Symbol,
};
use crate::isa::Type;

impl<'a> Lowering<'a> {
    /// The instruction with `{v.x, v.y}` in place of each whole vector `v`, so that no other code meets one.
    pub fn with_vectors_spelled_out(&mut self, instruction: &'a Instruction) -> &'a Instruction {
        if !(self.has_vector_registers || instruction.opcode == "mov" && has(instruction, "v4")) {
            return instruction;
        }
        let operands = instruction.operands.iter().map(|operand| self.spelled_out(operand)).collect();
        let rewritten = Instruction { operands, ..instruction.clone() };
        match &self.rewritten.alloc(vec![Statement::Instruction(rewritten)])[..] {
            [Statement::Instruction(rewritten)] => rewritten,
            _ => unreachable!("it was just made"),
        }
    }

    fn spelled_out(&mut self, operand: &'a Operand) -> Operand {
        let Operand::Name(name) = operand else { return operand.clone() };
        let elements = match self.lookup(name) {
            Some(Symbol::Vector(_, _, elements)) => elements as usize,
            None if matches!(name.as_str(), "%tid" | "%ntid" | "%ctaid" | "%nctaid") => 4,
            _ => return operand.clone(),
        };
        Operand::Vector("xyzw".chars().take(elements).map(|axis| Operand::Name(format!("{name}.{axis}"))).collect())
    }

    /// `mov` of a vector, or of a 128-bit register, which is two rows.
    pub fn move_elements(&mut self, instruction: &'a Instruction) -> Lowered {
        let named = instruction.modifiers.iter().find_map(|modifier| Type::from_name(modifier));
        let ty = named.unwrap_or(Type::B64);
        let (dests, sources) = (self.dests(operand(instruction, 0)?)?, self.sources(operand(instruction, 1)?, ty)?);
        // Four words make a 128-bit register two at a time.
        let (to, from) = match (dests.len(), sources.len()) {
            (2, 4) if named.is_none() => (1, 2),
            (4, 2) if named.is_none() => (2, 1),
            (to, from) if to == from => (1, 1),
            _ => return Err(malformed(instruction)),
        };
        // The destination may hold a source, as in a swap.
        let (mnemonic, mut copies) = (format!("mov.b{}", ty.bits()), Vec::new());
        for part in sources.chunks(from) {
            copies.push(self.temporary());
            self.synthesise(&mnemonic, &copies[copies.len() - 1..], part)?;
        }
        let dests: Vec<_> = dests.into_iter().map(|(row, _)| row).collect();
        dests.chunks(to).zip(copies).try_for_each(|(part, copy)| self.synthesise(&mnemonic, part, &[copy]))
    }
}
