//! Snapshots and counterexamples that have changed or gone.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Concern, Review};
use crate::base::files::shown;
use crate::case::Case;
use crate::case::discover::snapshot_folder;
use crate::store::counterexample::Counterexample;
use crate::store::snapshot::{Snapshot, SnapshotFile};

pub fn compare(old: &Case, new: &Case, review: &mut Review) -> Result<()> {
    let [old_folder, folder] = [old, new].map(|case| snapshot_folder(&case.origin.path));
    for old in SnapshotFile::all_in(&old_folder)? {
        let new = SnapshotFile::new(&folder, &old.name);
        let change = match (old.read(), new.read()) {
            _ if !new.path.exists() => "is gone".to_owned(),
            (Ok(was), Ok(is)) if was != is => match old.compare(&is).unwrap_or_default().first() {
                Some(difference) => format!("has changed: {difference}"),
                None if is_wider(&was, &is) => "has changed: its allowances are wider".to_owned(),
                // Accepted again on another GPU, it differs by rounding.
                None => continue,
            },
            (Err(error), Ok(_)) => format!("has changed: {error:#}"),
            _ => continue,
        };
        review.raise(Concern::Snapshot, format!("{} {change}", shown(&new.path)));
    }
    let kept = Counterexample::all_in(&folder)?;
    for (path, old) in Counterexample::all_in(&old_folder)? {
        let still_runs = kept.iter().any(|(_, new)| new.recipe == old.recipe)
            || new.examples.iter().any(|named| named.recipe == old.recipe);
        if !still_runs {
            review.raise(Concern::Removed, format!("the counterexample {} is gone", shown(&path)));
        }
    }
    Ok(())
}

/// Whether any one reading allows over twice as much as it did. The two snapshots have the same readings.
fn is_wider(was: &Snapshot, is: &Snapshot) -> bool {
    let allowances = |snapshot: &Snapshot| {
        let readings = snapshot.outputs.iter().flat_map(|output| [&output.values, &output.sums]);
        let sorted = readings.flat_map(|readings| BTreeMap::from_iter(readings).into_values());
        Vec::from_iter(sorted.map(|reading| reading.allowance))
    };
    allowances(was).into_iter().zip(allowances(is)).any(|(was, is)| is > 2.0 * was)
}
