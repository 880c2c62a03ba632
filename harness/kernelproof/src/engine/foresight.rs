//! Builds what a case will come to need, so that nvcc runs only once and no GPU waits for a compiler.

use std::iter;

use anyhow::Result;

use super::run::Run;
use crate::case::Promise;
use crate::compile::Target;
use crate::draw::{Constants, Drawer};

/// So many examples are drawn and not run. Their seed is fixed, so that the next run finds the build in the cache.
const DRAWS: usize = 200;
/// The programs of so many of a job's first examples are built before its turn.
const AHEAD: usize = 24;

impl Run<'_> {
    /// Makes one C++ build serve every example and device.
    pub fn foresee(&mut self) {
        if !self.case.has_cpp() {
            return;
        }
        let mut archs = vec![self.info.arch];
        if self
            .case
            .promises
            .iter()
            .any(|promise| matches!(promise, Promise::DeviceGuard | Promise::RefusesMixedDevices))
        {
            archs.extend(self.lab.device.twin_archs().into_iter().chain(self.lab.device.peer().map(|peer| peer.arch)));
        }
        self.lab.builder.cpp.foresee_devices(archs, !self.lab.home().is_virtual());
        let mut drawer = Drawer::new(self.case, self.info, 0, Constants::default());
        (0..DRAWS).map_while(|_| drawer.next().ok()).for_each(|example| self.lab.builder.cpp.foresee(&example));
    }

    /// Fills the build cache for a real GPU, and for its twin where that will be asked. It starts no worker.
    pub fn build_ahead(&mut self, is_wanted: &dyn Fn() -> bool) -> Result<()> {
        self.foresee();
        let mut drawer = self.drawer()?;
        let examples = Vec::from_iter(iter::from_fn(|| drawer.next().ok()).take(AHEAD));
        let needs_twin = self.case.promises.iter().any(|promise| *promise != Promise::Deterministic);
        let real = Target::new(self.info, false);
        let twins = self.lab.device.twin_archs().map(|arch| Target { arch, is_virtual: true, ..real });
        for target in iter::once(real).chain(twins.into_iter().filter(|_| needs_twin)) {
            for example in examples.iter().take_while(|_| is_wanted()) {
                self.lab.builder.program(example, target)?;
            }
        }
        Ok(())
    }
}
