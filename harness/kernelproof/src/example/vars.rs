//! Finds legal values for a case's variables, as near as possible to the requested ones.

use super::MAX_MEMBERS;
use crate::base::device::DeviceInfo;
use crate::base::dtype::DType;
use crate::base::text::{join, unknown};
use crate::case::{Case, Choices, Var};
use crate::expr::{Formula, Invalid, Scope, Value, Vars};

/// The values that a variable may take, given the variables before it. Ranges include both ends.
#[derive(Clone, Debug)]
pub enum Legal {
    OneOf(Vec<Value>),
    Ints(i64, i64),
    Floats(f64, f64),
}

impl Legal {
    fn of(var: &Var, scope: &Scope) -> Result<Legal, Invalid> {
        let empty = || Invalid::Outside(format!("{}: the range of `{}` is empty", var.place, var.name));
        match &var.choices {
            Choices::Derived(formula) => Ok(Legal::OneOf(vec![scope.value(formula)?])),
            Choices::OneOf(options) => {
                options.iter().map(|option| scope.value(option)).collect::<Result<_, _>>().map(Legal::OneOf)
            }
            Choices::Range(span) => match (scope.value(&span.low)?, scope.value(&span.high)?) {
                (Value::Int(low), Value::Int(high)) => {
                    let high = high.checked_sub(i64::from(!span.inclusive)).filter(|high| low <= *high);
                    high.map(|high| Legal::Ints(low, high)).ok_or_else(empty)
                }
                _ => {
                    let (low, high) = (scope.get(&span.low, Value::float)?, scope.get(&span.high, Value::float)?);
                    // A float parameter would round a step of f64 back to the excluded end, so this steps in f32.
                    let high = if span.inclusive { high } else { DType::F32.step((high as f32).into(), -1) };
                    let (low, high) = (low.max(f32::MIN.into()), high.min(f32::MAX.into()));
                    (low <= high).then_some(Legal::Floats(low, high)).ok_or_else(empty)
                }
            },
        }
    }

    /// Returns the legal value nearest to `request`. With no request, that is the first choice, or the nearest to 1.
    pub fn nearest(&self, request: Option<&Value>) -> Value {
        let number = request.and_then(|request| request.number().ok());
        match self {
            Legal::OneOf(all) => request.and_then(|to| all.iter().find(|one| one.same(to))).unwrap_or(&all[0]).clone(),
            &Legal::Ints(low, high) => Value::Int(number.map_or(1, |n| n.int()).clamp(low.into(), high.into()) as i64),
            Legal::Floats(low, high) => Value::Float(number.map_or(1.0, |n| n.float()).max(*low).min(*high)),
        }
    }

    /// Lists values to try, nearest first, when an assumption rejects `value`. Most assumptions ask for a multiple, a
    /// divisor or an order between two variables.
    fn alternatives(&self, value: &Value, earlier: &Vars) -> Vec<Value> {
        match (self, value) {
            (Legal::Ints(low, high), &Value::Int(value)) => {
                let others = || earlier.values().filter_map(|other| other.int().ok());
                let units = (1..40).map(|shift| 1 << shift).chain(others().filter(|unit| *unit > 1));
                let multiples = units.flat_map(|unit: i64| [0, 1].map(|up| (value / unit + up).saturating_mul(unit)));
                let near = (-64..=64).filter(|by| *by != 0).map(|by| value.saturating_add(by));
                let beside_others = others().flat_map(|other| [-1, 0, 1].map(|by| other.saturating_add(by)));
                let mut all: Vec<_> = near.chain(multiples).chain(beside_others).chain([1, *low, *high]).collect();
                all.retain(|other| (*low..=*high).contains(other));
                all.sort_by_key(|other| (other.abs_diff(value), *other < value));
                all.dedup();
                all.into_iter().map(Value::Int).collect()
            }
            (Legal::Floats(low, high), _) => [low / 2.0 + high / 2.0, *low, *high].map(Value::Float).into(),
            (Legal::OneOf(options), _) => options.clone(),
            _ => Vec::new(),
        }
    }
}

/// Gives each variable in turn, and each member of a list, the legal value nearest to what `request` returns for it.
pub fn choose(
    case: &Case,
    device: &DeviceInfo,
    mut request: impl FnMut(&Var, Option<usize>, &Legal) -> Option<Value>,
) -> Result<Vars, Invalid> {
    let mut vars = Vars::with_capacity(case.vars.len());
    check_assumptions(&case.assumptions, &vars, device)?;
    for var in &case.vars {
        let scope = Scope::new(&vars, device);
        let mut choose_member = |member| -> Result<(Value, Legal), Invalid> {
            let legal = Legal::of(var, &Scope { member, ..scope })?;
            let Some(pinned) = var.pinned.as_ref().and_then(|pinned| member_of(pinned, member)) else {
                let request = if var.is_generated() { request(var, member, &legal) } else { None };
                return Ok((legal.nearest(request.as_ref()), legal));
            };
            let value = legal.nearest(Some(&pinned));
            if !value.same(&pinned) {
                return Err(Invalid::Outside(format!("{}: `{}` cannot be {pinned}", var.place, var.name)));
            }
            Ok((value.clone(), Legal::OneOf(vec![value])))
        };
        let (value, legal) = match &var.each {
            None => choose_member(None)?,
            Some(count) => {
                let members = (0..member_count(&scope, count)?).map(|member| Ok(choose_member(Some(member))?.0));
                (Value::List(members.collect::<Result<_, Invalid>>()?), Legal::OneOf(Vec::new()))
            }
        };
        vars.insert(var.name.clone(), value.clone());
        if let Err(rejection) = check_assumptions(&var.assumptions, &vars, device) {
            let mut alternatives = legal.alternatives(&value, &vars).into_iter();
            while check_assumptions(&var.assumptions, &vars, device).is_err() {
                vars[&var.name] = alternatives.next().ok_or_else(|| rejection.clone())?;
            }
        }
    }
    Ok(vars)
}

/// Returns the legal values nearest to the requested ones.
pub fn nearest(case: &Case, device: &DeviceInfo, requested: &Vars) -> Result<Vars, Invalid> {
    choose(case, device, |var, member, _| member_of(requested.get(&var.name)?, member))
}

/// Returns exactly the values given, with the simplest legal values for the other variables.
pub fn exact(case: &Case, device: &DeviceInfo, given: &Vars) -> Result<Vars, Invalid> {
    let vars = nearest(case, device, given)?;
    for (name, request) in given {
        let Some(value) = vars.get(name) else {
            return Err(Invalid::Outside(unknown("variable", name, vars.keys().map(String::as_str))));
        };
        let same = match (request, value) {
            (Value::List(requested), Value::List(values)) => {
                requested.len() == values.len() && requested.iter().zip(values.iter()).all(|(a, b)| a.same(b))
            }
            _ => value.members().iter().all(|member| member.same(request)),
        };
        if !same {
            let message = format!("the case does not allow {name}={request}; the nearest it does is {value}");
            return Err(Invalid::Outside(message));
        }
    }
    Ok(vars)
}

/// Leaves out the derived variables, which a recipe does not store.
pub fn generated(case: &Case, vars: &Vars) -> Vars {
    let kept = vars.iter().filter(|(name, _)| case.var(name).is_some_and(Var::is_generated));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Formats variables as `n=1 c=3`.
pub fn describe(vars: &Vars) -> String {
    join(vars.iter().map(|(name, value)| format!("{name}={value}")), " ")
}

pub(super) fn member_count(scope: &Scope, count: &Formula) -> Result<usize, Invalid> {
    match scope.get(count, Value::int)? {
        members @ 0..=MAX_MEMBERS => Ok(members as usize),
        other => Err(Invalid::Outside(format!("{}: a list has 0 to {MAX_MEMBERS} members, not {other}", count.place))),
    }
}

/// Returns one member of a list. A value that is not a list stands for every member.
fn member_of(value: &Value, member: Option<usize>) -> Option<Value> {
    match (value, member) {
        (Value::List(members), Some(member)) => members.get(member).cloned(),
        _ => Some(value.clone()),
    }
}

fn check_assumptions(assumptions: &[Formula], vars: &Vars, device: &DeviceInfo) -> Result<(), Invalid> {
    for assumption in assumptions {
        if !Scope::new(vars, device).get(assumption, Value::truth)? {
            return Err(Invalid::Outside(format!("{}: the assumption does not hold", assumption.place)));
        }
    }
    Ok(())
}
