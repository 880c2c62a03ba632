//! Checks that an example's outputs are written, right and repeatable.

use std::ops::Range;

use super::check::{self, Comparison, Expected, Oracle, summary};
use super::device::{Data, Scale, Written};
use super::launch::Window;
use super::protocol::{LAUNCH_MARK, Stop};
use super::run::ExampleRun;
use crate::base::check::Check;
use crate::base::finding::{Finding, Kind};
use crate::case::{Launcher, Role};
use crate::ledger::{Cause, Entry};

impl<'a> ExampleRun<'a, '_> {
    pub fn check_outputs(&mut self, mut outputs: Vec<Written<'a>>) -> Result<(), Stop> {
        let (setup, example, options) = (self.setup, self.example, self.setup.task.options);
        let whole = Window::whole(example);
        let oracle = Oracle::new(setup, example, &whole);
        let checked = self.check_values(&oracle, &mut outputs);
        self.outcome.instructions += oracle.instructions.get();
        checked?;
        if let Some(gradient) = example.case.gradient.as_ref().filter(|_| options.gradient) {
            check::check_gradient(example, gradient, setup.registry, self.outcome)?;
        }
        if options.signals {
            let signal = |output| check::signal(&oracle, output);
            self.outcome.signals = outputs.iter().take(64).map(signal).collect::<Result<_, _>>()?;
        }
        // A snapshot's allowances come from the whole reference, so an example that is checked in windows has none.
        if options.summary && self.has_whole_reference() && setup.machine.synchronize().is_ok() {
            self.outcome.summary = summary::summarise(&oracle, &outputs, options.allowances)?;
            self.outcome.checks.push(Check::Snapshot);
        }
        Ok(())
    }

    pub fn check_partial_outputs(&mut self, outputs: &[Written]) -> Result<(), Stop> {
        let has_kernel = self.example.case.reference.as_ref().is_some_and(|reference| !reference.is_on_host());
        if has_kernel && !self.has_failed(|_| true) && self.setup.task.options.compare_in_part {
            let (comparisons, instructions) = check::compare_in_part(self.setup, self.example, outputs)?;
            self.outcome.instructions += instructions;
            comparisons.into_iter().for_each(|comparison| self.add_comparison(comparison));
        }
        Ok(())
    }

    /// Whether the example has a finding of some such kind that no waiver can cover, so that more of them add nothing.
    fn has_failed(&self, is_such: impl Fn(Kind) -> bool) -> bool {
        self.outcome.findings.iter().any(|finding| is_such(finding.kind) && !self.example.case.may_waive(finding.kind))
    }

    /// Whether an oracle can give the whole of every output. A reference on the host cannot, for a huge example.
    fn has_whole_reference(&self) -> bool {
        let on_host = self.example.case.reference.as_ref().is_some_and(Launcher::is_on_host);
        !on_host || Scale::of(self.example, self.setup.machine.is_virtual()) == Scale::Host
    }

    /// Unspecified elements come out as zeros.
    fn check_values(&mut self, oracle: &Oracle<'_>, outputs: &mut [Written<'a>]) -> Result<(), Stop> {
        let (example, options) = (self.example, self.setup.task.options);
        let compares_whole = example.case.reference.is_some() && self.has_whole_reference();
        if let Some(byte) = options.garbage_outputs {
            for output in outputs.iter_mut() {
                if let Data::Host(bytes) = &mut output.data {
                    bytes.fill(byte);
                }
            }
            return self.run_check(outputs).map(drop);
        }
        // It comes first, so that it sees unspecified elements as the launcher left them.
        // A rejection that may be waived ends the example only if its trap has ruined the context.
        let has_rejected = self.run_check(outputs)?;
        if has_rejected && (!example.case.may_waive(Kind::Mismatch) || self.setup.machine.synchronize().is_err()) {
            return Ok(());
        }
        let mut unspecified = check::unspecified(example, outputs)?;
        let mut expected = if compares_whole { oracle.run(None)? } else { Vec::new() };
        for (expected, unspecified) in expected.iter_mut().zip(&mut unspecified) {
            unspecified.append(&mut expected.unspecified);
        }
        let blank = |outputs: &mut [Written], unspecified: &[Vec<Range<u64>>]| {
            for (output, runs) in outputs.iter_mut().zip(unspecified) {
                check::blank(&mut output.data, example.tensors[output.tensor].dtype, runs);
            }
        };
        blank(outputs, &unspecified);

        let all_specified = self.has_whole_reference() || self.compare_windows(outputs)?;
        let unwritten = if all_specified { self.find_unwritten(outputs)? } else { Vec::new() };
        // An element that was left unwritten would differ from the reference too, which says nothing new.
        for (position, indices) in &unwritten {
            unspecified[*position].extend(indices.iter().map(|index| *index..index + 1));
        }
        blank(outputs, &unspecified);
        // On the device, only the first unwritten element is known.
        if unwritten.iter().any(|(position, _)| matches!(outputs[*position].data, Data::Device(_))) {
            self.skip(
                &Check::OF_VALUES,
                Some("values of large outputs with unwritten elements"),
                Cause::TooLarge.because("they stay on the device"),
            );
            return Ok(());
        }
        if compares_whole {
            for (expected, runs) in expected.iter_mut().zip(&unspecified) {
                check::blank(&mut expected.data, example.tensors[expected.tensor].dtype, runs);
            }
            self.compare(oracle, &Vec::from_iter(outputs.iter().zip(&expected)))?;
            if options.sensitivity && self.outcome.findings.iter().all(|finding| finding.kind != Kind::Mismatch) {
                self.outcome.insensitive_output = check::insensitive_output(oracle, &expected)?;
            }
        }
        drop(expected);
        if options.second_run {
            let mut again = self.second_attempt()?;
            blank(&mut again, &unspecified);
            self.compare_runs(outputs, &again);
        }
        Ok(())
    }

    /// Returns whether the case's `check` rejects the outputs.
    fn run_check(&mut self, outputs: &[Written]) -> Result<bool, Stop> {
        let Some(check) = &self.example.case.check else { return Ok(false) };
        if Scale::of(self.example, true) != Scale::Host
            || outputs.iter().any(|output| matches!(output.data, Data::Device(_)))
        {
            let state = Cause::TooLarge.because("their outputs stay on the device");
            self.skip(&[Check::Predicate], Some("the check of the largest examples"), state);
            return Ok(false);
        }
        if !check.is_on_host() && self.example.check.is_empty() {
            let state = Cause::NoSuitableExample.because("its `if` or `for` leaves it no launch");
            self.outcome.entries.push(Entry::new(Check::Predicate, "the check of some examples", state));
            return Ok(false);
        }
        let rejection = check::judge(self.setup, self.example, check, outputs)?;
        self.outcome.checks.push(Check::Predicate);
        let is_rejected = rejection.is_some();
        self.outcome.findings.extend(rejection);
        Ok(is_rejected)
    }

    fn compare(&mut self, oracle: &Oracle, pairs: &[(&Written, &Expected)]) -> Result<(), Stop> {
        check::compare(oracle, pairs).map(|comparison| self.add_comparison(comparison))
    }

    fn add_comparison(&mut self, comparison: Comparison) {
        self.outcome.checks.push(Check::Reference);
        self.outcome.error_share = self.outcome.error_share.max(comparison.error_share);
        self.outcome.findings.extend(comparison.findings);
        self.outcome.entries.extend(comparison.gaps);
    }

    /// Returns whether the reference was seen to specify every element.
    fn compare_windows(&mut self, outputs: &[Written]) -> Result<bool, Stop> {
        let example = self.example;
        let windows = check::windows(example);
        let (subject, why) = match windows.is_empty() {
            true => ("values of huge examples", "they do not fit a reference on the host, unless `batch` splits them"),
            false => ("values of huge examples outside their windows", "a reference on the host sees only those"),
        };
        self.skip(&[Check::Unwritten, Check::Reference], Some(subject), Cause::TooLarge.because(why));
        let mut all_specified = !windows.is_empty();
        for window in &windows {
            let oracle = Oracle::new(self.setup, example, window);
            let mut pairs = Vec::new();
            for (output, mut expected) in outputs.iter().zip(oracle.run(None)?) {
                let tensor = &example.tensors[output.tensor];
                all_specified &= expected.unspecified.is_empty();
                if check::is_batched(example, tensor) {
                    let mut data = output.data.run(tensor.dtype, &window.parts[output.tensor].0)?;
                    [&mut data, &mut expected.data]
                        .into_iter()
                        .for_each(|side| check::blank(side, tensor.dtype, &expected.unspecified));
                    pairs.push((Written { data, _buffer: None, ..*output }, expected));
                }
            }
            if !pairs.is_empty() && !self.has_failed(|kind| kind == Kind::Mismatch) {
                self.compare(&oracle, &pairs.iter().map(|(output, expected)| (output, expected)).collect::<Vec<_>>())?;
            }
        }
        Ok(all_specified)
    }

    /// The outputs of a second attempt, with another poison and schedule. There are none if that attempt fails.
    fn second_attempt(&mut self) -> Result<Vec<Written<'a>>, Stop> {
        println!("{LAUNCH_MARK}");
        Ok(self.attempt(1)?.whole_outputs().unwrap_or_default())
    }

    /// Gives the positions in `outputs` that have elements which were never written, with those elements.
    /// An element may equal the poison by chance, but not two
    /// different poisons.
    fn find_unwritten(&mut self, outputs: &[Written]) -> Result<Vec<(usize, Vec<u64>)>, Stop> {
        let (machine, example) = (self.setup.machine, self.example);
        self.outcome.checks.push(Check::Unwritten);
        let poisoned = |output: &Written| match &example.tensors[output.tensor] {
            tensor if tensor.role == Role::Out && tensor.alias.is_none() => {
                output.data.find(machine, tensor.dtype, output.poison)
            }
            _ => Ok(Vec::new()),
        };
        let suspects: Vec<Vec<u64>> = outputs.iter().map(poisoned).collect::<Result<_, _>>()?;
        let mut unwritten = Vec::new();
        if suspects.iter().all(Vec::is_empty) {
            return Ok(unwritten);
        }
        for (position, (second, suspects)) in self.second_attempt()?.iter().zip(suspects).enumerate() {
            let tensor = &example.tensors[second.tensor];
            let bits = second.data.gather(machine, tensor.dtype, &suspects)?;
            let still_poisoned = suspects.into_iter().zip(bits).filter(|(_, bits)| *bits == second.poison);
            let indices = Vec::from_iter(still_poisoned.map(|(index, _)| index));
            unwritten.extend(indices.first().map(|_| (position, indices.clone())));
            if !indices.is_empty() && unwritten.len() <= 3 {
                let knows_all = tensor.len > 1 && matches!(second.data, Data::Host(_));
                self.outcome.findings.push(Finding {
                    details: Vec::from_iter(knows_all.then(|| check::extent(tensor, &indices, false))),
                    map: Some(check::map(tensor, &indices)),
                    ..Finding::new(Kind::Unwritten, format!("{} was never written", tensor.element_name(indices[0])))
                });
            }
        }
        Ok(unwritten)
    }

    /// The promise of determinism: two runs must give the same bits.
    fn compare_runs(&mut self, first: &[Written], second: &[Written]) {
        let mut are_all_compared = first.len() == second.len();
        for (first, second) in first.iter().zip(second) {
            let (Data::Host(one), Data::Host(other)) = (&first.data, &second.data) else {
                are_all_compared = false;
                continue;
            };
            if one == other || self.has_failed(|kind| kind == Kind::Nondeterministic) {
                continue;
            }
            let (machine, tensor) = (self.setup.machine, &self.example.tensors[first.tensor]);
            let (dtype, apart) = (tensor.dtype, self.example.case.may_waive(Kind::Nondeterministic));
            let differs = |index: &usize| dtype.read(one, *index) != dtype.read(other, *index);
            let address = |index: &usize| second.address_of(tensor, *index as u64);
            for index in machine.first_of_each_line((0..one.len() / dtype.size()).filter(differs), address, apart) {
                let [one, other] = [one, other].map(|bytes| dtype.shortest(dtype.decode(dtype.read(bytes, index))));
                let message =
                    format!("{} is {one} in one run and {other} in the next", tensor.element_name(index as u64));
                let site = machine.last_store(address(&index)).unwrap_or_default();
                self.outcome.findings.push(Finding { site, ..Finding::new(Kind::Nondeterministic, message) });
            }
        }
        match are_all_compared {
            true => self.outcome.checks.push(Check::Deterministic),
            false => {
                self.skip(&[Check::Deterministic], None, Cause::TooLarge.because("the outputs stay on the device"))
            }
        }
    }
}
