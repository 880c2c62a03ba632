//! Which instructions of a PTX function use the results of which others.
//!
//! The graph ignores control flow, so it has every edge that some execution could have. It follows values through shared
//! and local memory, each as one cell. In global memory, a load follows from the stores through the same register.

use std::collections::HashMap;

use kernelproof_ptx::{Function, Instruction, Operand, Statement};
use petgraph::graph::{DiGraph, NodeIndex};

/// What carries a value from one instruction to the next.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Cell<'f> {
    Register(&'f str),
    /// Shared, local or parameter memory.
    Space(&'f str),
    /// The global memory that a register points to.
    Global(&'f str),
}

pub struct Dataflow<'f> {
    pub instructions: Vec<&'f Instruction>,
    /// The first nodes are the instructions, in order. The others are cells.
    graph: DiGraph<Option<Cell<'f>>, ()>,
    cells: HashMap<Cell<'f>, NodeIndex>,
}

fn flatten<'f>(statements: &'f [Statement], all: &mut Vec<&'f Instruction>) {
    for statement in statements {
        match statement {
            Statement::Scope(inner) => flatten(inner, all),
            Statement::Instruction(instruction) => all.push(instruction),
            _ => {}
        }
    }
}

pub fn has(instruction: &Instruction, modifier: &str) -> bool {
    instruction.modifiers.iter().any(|own| own.split("::").next() == Some(modifier))
}

/// The register or variable through which an instruction accesses memory.
pub fn address(instruction: &Instruction) -> Option<&str> {
    instruction.operands.iter().find_map(|operand| match operand {
        Operand::Address { base, .. } => base.as_deref(),
        _ => None,
    })
}

fn cells_of<'f>(instruction: &Instruction, operand: &'f Operand, cells: &mut Vec<Cell<'f>>) {
    match operand {
        Operand::Name(name) | Operand::Not(name) | Operand::Negated(name) => cells.push(Cell::Register(name)),
        Operand::Vector(parts) | Operand::List(parts) => {
            parts.iter().for_each(|part| cells_of(instruction, part, cells))
        }
        Operand::Pair(one, other) => [one, other].into_iter().for_each(|part| cells_of(instruction, part, cells)),
        Operand::Address { base: Some(base), .. } => {
            match ["shared", "local", "param", "global", "const"].into_iter().find(|space| has(instruction, space)) {
                // A call names its arguments and results as if they were registers.
                Some("param") => cells.push(Cell::Register(base)),
                Some("global" | "const") => cells.push(Cell::Global(base)),
                Some(space) => cells.push(Cell::Space(space)),
                None => cells.extend([Cell::Global(base), Cell::Space("shared"), Cell::Space("local")]),
            }
        }
        _ => {}
    }
}

impl<'f> Dataflow<'f> {
    pub fn of(function: &'f Function) -> Dataflow<'f> {
        let (mut instructions, mut graph, mut cells) = (Vec::new(), DiGraph::new(), HashMap::new());
        flatten(function.body.as_deref().unwrap_or_default(), &mut instructions);
        let nodes = Vec::from_iter(instructions.iter().map(|_| graph.add_node(None)));
        for (&instruction, node) in instructions.iter().zip(nodes) {
            let has_result = !matches!(instruction.opcode.as_str(), "bra" | "bar" | "barrier");
            for (position, operand) in instruction.operands.iter().enumerate() {
                let mut named = Vec::new();
                cells_of(instruction, operand, &mut named);
                for cell in named {
                    let cell = *cells.entry(cell).or_insert_with(|| graph.add_node(Some(cell)));
                    let (from, to) = if position == 0 && has_result { (node, cell) } else { (cell, node) };
                    graph.add_edge(from, to, ());
                    // Its result is its accumulator too.
                    if position == 0 && instruction.opcode == "wgmma" {
                        graph.add_edge(cell, node, ());
                    }
                }
            }
        }
        Dataflow { instructions, graph, cells }
    }

    /// The instructions that use a register directly.
    pub fn users_of(&self, register: &'f str) -> Vec<usize> {
        let cell = self.cells.get(&Cell::Register(register));
        cell.into_iter().flat_map(|cell| self.graph.neighbors(*cell)).map(NodeIndex::index).collect()
    }

    /// The instructions that use a result of `start`, directly or by way of those that `passes` lets through. No value
    /// is followed through global memory.
    pub fn downstream(
        &self,
        start: impl IntoIterator<Item = usize>,
        passes: impl Fn(&Instruction) -> bool,
    ) -> Vec<usize> {
        let (mut seen, mut found) = (vec![false; self.graph.node_count()], Vec::new());
        let mut waiting = Vec::from_iter(start.into_iter().map(NodeIndex::new));
        while let Some(node) = waiting.pop() {
            for next in self.graph.neighbors(node).filter(|next| !std::mem::replace(&mut seen[next.index()], true)) {
                found.extend(self.graph[next].is_none().then_some(next.index()));
                let goes_on = match self.graph[next] {
                    Some(cell) => !matches!(cell, Cell::Global(_)),
                    None => passes(self.instructions[next.index()]),
                };
                waiting.extend(goes_on.then_some(next));
            }
        }
        found
    }

    /// The registers that some instructions write.
    pub fn results(&self, instructions: &[usize]) -> Vec<&'f str> {
        let cells = instructions.iter().flat_map(|position| self.graph.neighbors(NodeIndex::new(*position)));
        cells
            .filter_map(|cell| if let Some(Cell::Register(name)) = self.graph[cell] { Some(name) } else { None })
            .collect()
    }

    /// The greatest sum of `weight` along any chain of instructions. `None` if it has no bound, because an instruction
    /// with a weight takes in its own earlier result.
    pub fn heaviest_chain(&self, weight: impl Fn(&Instruction) -> u32) -> Option<u32> {
        let own = |node: &NodeIndex| self.instructions.get(node.index()).map_or(0, |instruction| weight(instruction));
        let mut chains = vec![0; self.graph.node_count()];
        // Each component comes after all those that it leads to.
        for component in petgraph::algo::kosaraju_scc(&self.graph) {
            let sum: u32 = component.iter().map(own).sum();
            if sum > 0 && component.len() > 1 {
                return None;
            }
            let next = component.iter().flat_map(|node| self.graph.neighbors(*node));
            let chain = sum + next.map(|node| chains[node.index()]).max().unwrap_or(0);
            component.iter().for_each(|node| chains[node.index()] = chain);
        }
        Some(chains.into_iter().max().unwrap_or(0))
    }
}
