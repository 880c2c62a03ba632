//! The virtual GPU's controls and findings, in the harness's own terms.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::Result;
use indexmap::IndexMap;
use kernelproof_vgpu as vgpu;

use super::{Machine, Settled};
use crate::base::coverage::{Coverage, FileCoverage};
use crate::base::dtype::DType;
use crate::base::finding::{Finding, Kind, Site, SourceLine};
use crate::worker::protocol::Stop;

/// A launcher that has made more launches than this when its budget ends may be in an endless loop on the host.
const MAX_LAUNCHES: u64 = 64;

pub(super) fn install(archs: &[u32]) -> Result<()> {
    vgpu::set_assembler(Some(crate::compile::assembler()));
    Ok(vgpu::install(vgpu::Config { devices: archs.iter().copied().map(vgpu::Arch).collect(), ..Default::default() })?)
}

pub(super) fn settle() -> Settled {
    let stats = vgpu::stats();
    let mut settled = Settled {
        stale_reads: vgpu::take_stale_reads().iter().map(|read| finding(Kind::Race, read)).collect(),
        partial: stats.partial,
        cluster_lines: vgpu::cluster_lines().into_iter().collect(),
        instructions: stats.instructions,
        launches: Some(stats.launches),
        allocations: stats.allocations,
        largest_allocation: stats.largest_allocation,
        stand_ins: vgpu::take_stand_ins(),
        ..Settled::default()
    };
    vgpu::count_launches_for_exec();
    let refusals = vgpu::refusals();
    for found in vgpu::take_findings() {
        let is_refusal = refusals.contains(&found);
        match kind(&found, &stats) {
            Ok(kind) => settled.findings.extend(found.variants().map(|variant| finding(kind, variant))),
            Err(stop) => (settled.stop, settled.failed) = (Some(stop), true),
        }
        settled.refusals.extend(settled.findings.last().filter(|_| is_refusal).cloned());
    }
    vgpu::recover();
    // The harness's own copies and allocations follow.
    vgpu::configure(vgpu::Settings::default());
    settled
}

fn finding(kind: Kind, found: &vgpu::Finding) -> Finding {
    Finding {
        site: found.site.clone().map(site).unwrap_or_default(),
        other: found.other.clone().map(site),
        ..Finding::from_text(kind, &found.message)
    }
}

fn kind(found: &vgpu::Finding, stats: &vgpu::Stats) -> Result<Kind, Stop> {
    Kind::of_virtual(found.kind).ok_or_else(|| match found.kind {
        vgpu::FindingKind::BudgetExceeded => {
            // A grid is finite, so blocks that keep finishing will end. A host that launches again and again may not.
            let is_progressing =
                stats.instructions_since_progress < stats.instructions / 8 && stats.launches <= MAX_LAUNCHES;
            Stop::OutOfTime { is_progressing }
        }
        _ => Stop::Unsupported(found.message.clone()),
    })
}

fn site(site: vgpu::Site) -> Site {
    let stack = site.stack.into_iter().map(|at| SourceLine { file: at.file, line: at.line });
    Site { stack: stack.collect(), thread: Some((site.block, site.thread)) }
}

/// On a real GPU these do nothing, and know nothing.
impl Machine {
    pub fn configure(&self, settings: vgpu::Settings) {
        if self.is_virtual() {
            vgpu::configure(settings);
        }
    }

    /// The line that last stored to `address`.
    pub fn last_store(&self, address: u64) -> Option<Site> {
        self.is_virtual().then(|| vgpu::last_store(address)).flatten().map(site)
    }

    /// Groups elements by the line that last stored to them, in order of their first. They stay one group unless `apart`.
    pub fn by_last_store<T>(&self, elements: Vec<T>, address: impl Fn(&T) -> u64, apart: bool) -> Vec<Vec<T>> {
        let mut groups = IndexMap::<_, Vec<T>>::new();
        for element in elements {
            let lines = apart.then(|| self.last_store(address(&element))).flatten().map(|site| site.stack);
            groups.entry(lines).or_default().push(element);
        }
        groups.into_values().collect()
    }

    /// The first of each such group.
    pub fn first_of_each_line<T>(
        &self,
        elements: impl Iterator<Item = T>,
        address: impl Fn(&T) -> u64,
        apart: bool,
    ) -> Vec<T> {
        let mut lines = HashSet::new();
        let is_first = |element: &T| lines.insert(self.last_store(address(element)).map(|site| site.stack));
        elements.take(if apart && self.is_virtual() { usize::MAX } else { 1 }).filter(is_first).collect()
    }

    /// The whole elements that kernels have stored in the tensor that starts at `address`.
    pub fn stored_elements(&self, address: u64, dtype: DType) -> Vec<Range<u64>> {
        let (bytes, size) =
            (if self.is_virtual() { vgpu::written_ranges(address) } else { Vec::new() }, dtype.size() as u64);
        // The two elements of a byte are written together, and the last byte may hold only one, so none is told apart.
        let whole = bytes.into_iter().filter(|_| !dtype.is_packed());
        whole.map(|range| range.start.div_ceil(size)..range.end / size).collect()
    }

    /// Why the driver last refused a call, unless the launcher has handled that.
    pub fn last_refusal(&self) -> Option<String> {
        self.is_virtual().then(|| vgpu::refusals().pop()).flatten().map(|refusal| refusal.message)
    }

    pub fn live_allocations(&self) -> Vec<vgpu::Allocation> {
        if self.is_virtual() { vgpu::live_allocations() } else { Vec::new() }
    }

    /// Call it when a launcher has completed a call. Gives the sizes of what that call left allocated, and how many
    /// allocations all its completed calls hold. A call that was cut short never had the chance to free, so it is left out.
    pub fn allocations_kept_since(&self, before: &[vgpu::Allocation]) -> (Vec<u64>, usize) {
        let (mut live, mut held) = (self.live_allocations(), self.held.borrow_mut());
        held.retain(|allocation| live.contains(allocation) && before.contains(allocation));
        live.retain(|allocation| !before.contains(allocation));
        held.extend(&live);
        (live.iter().map(|allocation| allocation.bytes).collect(), held.len())
    }

    pub fn edges_reached(&self) -> u64 {
        if self.is_virtual() { vgpu::edges_reached() } else { 0 }
    }

    pub fn take_coverage(&self) -> Coverage {
        let files = if self.is_virtual() { vgpu::take_coverage().files } else { Default::default() };
        let convert = |file: vgpu::FileCoverage| FileCoverage {
            lines: file.lines,
            branches: file
                .branches
                .into_iter()
                .map(|((line, index), [taken, not])| (line, index, taken, not))
                .collect(),
        };
        files.into_iter().map(|(path, file)| (path, convert(file))).collect()
    }
}
