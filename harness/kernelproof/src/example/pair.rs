//! Builds the same example in an earlier version of its case, so that the release gate can compare the two.

use std::collections::BTreeSet;

use super::{Domain, Example, Tensor, ValueKind};
use crate::base::text::join;
use crate::case::{Case, Role};
use crate::expr::Invalid;

impl<'c> Example<'c> {
    /// Returns this example in the case `old`, with the same inputs. Where the two cases allow different values, both
    /// examples get the narrower set, so that neither kernel is given what it never promised to take.
    pub fn pair_with(&mut self, old: &'c Case) -> Result<Example<'c>, Invalid> {
        let mut recipe = self.recipe.clone();
        recipe.vars.retain(|name, _| old.var(name).is_some());
        let is_scratch = |name: &str| self.tensor(name).is_some_and(|tensor| tensor.role == Role::Scratch);
        recipe.tensors.retain(|name, _| !is_scratch(name));
        let mut paired = Example::new(old, self.device, &recipe)?;
        if self.must_refuse || paired.must_refuse {
            return Err(Invalid::Outside("one version must refuse it".into()));
        }
        let [before, after] = [&paired, &*self].map(Example::interface);
        if before != after {
            let (lost, gained) = (describe_difference(&before, &after), describe_difference(&after, &before));
            return Err(Invalid::Outside(format!("{lost} has become {gained}")));
        }
        for new in self.tensors.iter_mut().filter(|tensor| tensor.role.is_input()) {
            let Some(position) = paired.named(&new.name) else { continue };
            let earlier = &mut paired.tensors[position];
            let regions = |case: &Case, tensor: &Tensor| {
                join(case.args[tensor.arg].regions.iter().map(|(condition, _)| format!("{:?}", condition.expr)), "")
            };
            let same_regions = regions(self.case, new) == regions(old, earlier);
            if same_regions && earlier.allows_all_of(new) {
                (earlier.elements, earlier.regions) = (new.elements.clone(), new.regions.clone());
            } else if same_regions && new.allows_all_of(earlier) {
                (new.elements, new.regions) = (earlier.elements.clone(), earlier.regions.clone());
            } else {
                return Err(Invalid::Outside(format!("`{}` has other legal values", new.name)));
            }
        }
        Ok(paired)
    }

    /// Describes each tensor that a caller sees, in order of name.
    fn interface(&self) -> BTreeSet<String> {
        let describe = |t: &Tensor| format!("`{}` ({}, {} {:?})", t.name, t.role.name(), t.declared, t.shape);
        self.tensors.iter().filter(|tensor| tensor.role != Role::Scratch).map(describe).collect()
    }
}

fn describe_difference(these: &BTreeSet<String>, others: &BTreeSet<String>) -> String {
    if these.is_subset(others) { "nothing".into() } else { join(these.difference(others).take(3), ", ") }
}

impl Tensor {
    /// Whether all contents that are legal for `other` are legal for this one, region by region.
    pub fn allows_all_of(&self, other: &Tensor) -> bool {
        let pairs = [(&self.elements, &other.elements)].into_iter().chain(self.regions.iter().zip(&other.regions));
        other.len == 0 || pairs.into_iter().all(|(wider, other)| wider.domain.includes(&other.domain))
    }
}

impl Domain {
    fn includes(&self, other: &Domain) -> bool {
        let has_structure = !self.is_unordered() || self.kind == ValueKind::Coords;
        (!has_structure || self.kind == other.kind)
            && other.outliers().into_iter().all(|outlier| self.contains(outlier))
            && [other.low, other.high].into_iter().all(|end| end.same(self.low) || self.contains(end))
    }
}
