//! Shrinks the variables of a failing example, and so its shapes and the lengths of its lists.

use std::ops::Range;

use super::Shrinker;
use crate::case::recipe::split_member;
use crate::case::{Choices, Var};
use crate::example::vars;
use crate::expr::{Expr, Scope, Value, Vars};
use crate::generate::cost;
use crate::generate::reshape::{Keep, reshape};

impl Shrinker<'_, '_> {
    pub(super) fn shrink_variables(&mut self, may_bisect: bool) {
        let case = self.best.case;
        let mut all_ones = self.best.recipe.vars.clone();
        for var in case.vars.iter().filter(|var| matches!(var.choices, Choices::Range(_))) {
            if all_ones[&var.name].int().is_ok_and(|value| value > 1) {
                all_ones[&var.name] = Value::Int(1);
            }
        }
        if let Ok(vars) = vars::nearest(case, self.best.device, &all_ones) {
            self.try_vars(&vars);
        }
        for var in case.vars.iter().filter(|var| var.is_generated() && var.pinned.is_none()) {
            self.remove_members(var);
            let members = self.best.vars[&var.name].members().len();
            if members > 1 {
                self.shrink_variable(var, 0..members, false);
            }
            (0..members.min(8)).for_each(|member| self.shrink_variable(var, member..member + 1, may_bisect));
        }
    }

    /// Shrinks a variable, or the given members of a list variable together.
    fn shrink_variable(&mut self, var: &Var, members: Range<usize>, may_bisect: bool) {
        let current = |shrinker: &Self| shrinker.best.vars[&var.name].members().get(members.start).cloned();
        let try_value = |shrinker: &mut Self, value: Value| shrinker.try_value(var, &members, &value);
        let Some(value) = current(self) else { return };
        let simpler: Vec<Value> = match (&var.choices, &value) {
            (Choices::OneOf(options), _) => {
                let scope = Scope { member: Some(members.start), ..Scope::new(&self.best.vars, self.best.device) };
                let options = options.iter().filter_map(|option| scope.value(option).ok());
                let earlier = options.clone().position(|option| option == value).unwrap_or(0);
                options.take(if members.len() > 1 { 1 } else { earlier }).collect()
            }
            (_, &Value::Float(x)) => {
                [1.0, 0.0, 0.5, x.round()].into_iter().take_while(|other| *other != x).map(Value::Float).collect()
            }
            (_, &Value::Int(n)) => {
                // Many bugs need a remainder, which bisection does not keep.
                let small = [0, 1, 2, 3, n % 32, n % 32 + 32, n % 256 + 256];
                small.into_iter().filter(|other| other.unsigned_abs() < n.unsigned_abs()).map(Value::Int).collect()
            }
            _ => return,
        };
        for value in simpler {
            if try_value(self, value) {
                break;
            }
        }
        if let (true, Choices::Range(_), Some(Value::Int(n))) = (may_bisect, &var.choices, current(self)) {
            // A large example that passes with one less was found at its boundary, so bisection would gain nothing.
            let is_large = cost(&self.best) > 1 << 17;
            if n.unsigned_abs() > 4 && (!is_large || try_value(self, Value::Int(n - n.signum()))) {
                self.bisect(n, |shrinker, other| try_value(shrinker, Value::Int(other)));
            }
        }
    }

    /// Tries `value` for a variable, or for the given members of a list variable.
    fn try_value(&mut self, var: &Var, members: &Range<usize>, value: &Value) -> bool {
        let (mut requested, name) = (self.best.recipe.vars.clone(), &var.name);
        requested[name] =
            requested[name].map_members(|at, old| if members.contains(&at) { value } else { old }.clone());
        let Ok(vars) = vars::nearest(self.best.case, self.best.device, &requested) else { return false };
        // The assumptions may turn a request for a smaller value into a larger one, which would be no progress.
        let magnitude = |vars: &Vars| -> u128 {
            vars[name].members().iter().map(|member| u128::from(member.int().unwrap_or(0).unsigned_abs())).sum()
        };
        let is_smaller = magnitude(&vars) < magnitude(&self.best.vars) || magnitude(&vars) == 0;
        (is_smaller || !matches!(var.choices, Choices::Range(_))) && self.try_vars(&vars)
    }

    /// Tries other legal variables, keeping first the head and then the tail of each tensor's given elements.
    fn try_vars(&mut self, vars: &Vars) -> bool {
        let try_keeping = |keep| reshape(&self.best, vars.clone(), keep).is_ok_and(|recipe| self.try_recipe(recipe));
        [Keep::Head, Keep::Tail].into_iter().any(try_keeping)
    }

    /// If `length` is the length of some list variables, removes members from anywhere in those lists.
    fn remove_members(&mut self, length: &Var) {
        let is_length = |expr: &Expr| matches!(expr, Expr::Var(name) if *name == length.name);
        let has_length = |var: &&Var| var.is_generated() && var.each.as_ref().is_some_and(|each| is_length(&each.expr));
        let lists = Vec::from_iter(self.best.case.vars.iter().filter(has_length).map(|var| &var.name));
        let Some(&first) = lists.first() else { return };
        let len = |shrinker: &Self| shrinker.best.vars[first].members().len();
        self.remove_chunks(len, |shrinker, removed| {
            let mut recipe = shrinker.best.recipe.clone();
            for &list in &lists {
                let members = recipe.vars[list].members();
                recipe.vars[list] = Value::List([&members[..removed.start], &members[removed.end..]].concat().into());
            }
            recipe.vars[&length.name] = Value::Int(recipe.vars[first].members().len() as i64);
            let renumbered = |name: String| match split_member(&name) {
                Some((_, member)) if removed.contains(&member) => None,
                Some((list, member)) if member >= removed.end => Some(format!("{list}[{}]", member - removed.len())),
                _ => Some(name),
            };
            let entries = recipe.tensors.into_iter();
            recipe.tensors = entries.filter_map(|(name, entry)| Some((renumbered(name)?, entry))).collect();
            recipe.conditions.misplaced = recipe.conditions.misplaced.and_then(renumbered);
            shrinker.try_recipe(recipe)
        });
    }
}
