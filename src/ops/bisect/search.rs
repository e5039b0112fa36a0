//! Finds a smallest set of changes that fails, in few trials. A change is its position in a list.
//!
//! A binary search finds the shortest start of the list that fails, whose last change is therefore
//! needed. If that change does not fail alone, the search is repeated on those before it, with it
//! in every trial. One culprit among n changes takes log₂ n trials, and one more to confirm it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::base::Result;

pub type Set = BTreeSet<usize>;

/// After skipped trials, each part of a result up to this size is tried.
const SMALL_SET: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Passed,
    Failed,
    Skipped,
}

/// Answers for sets of changes. It is asked about some of them several times.
pub trait Oracle {
    /// The set with the changes that it cannot be solved without, or `None` if there are none that
    /// would do.
    fn complete(&mut self, set: &Set) -> Result<Option<Set>>;

    /// Tests a set that is complete.
    fn test(&mut self, set: &Set) -> Result<Verdict>;
}

#[derive(Debug, PartialEq)]
pub enum Found {
    Culprits {
        culprits: Set,
        /// These came along because the culprits need them, and do not fail without them.
        needed: Set,
    },
    /// The trials contradict the two ends.
    Inconsistent,
}

pub fn search(count: usize, oracle: &mut dyn Oracle) -> Result<Found> {
    let mut search = Search {
        oracle,
        all: (0..count).collect(),
        seen: Vec::new(),
    };
    let Some(mut chosen) = search.narrow(Vec::from_iter(0..count))? else {
        return Ok(Found::Inconsistent);
    };
    if search.seen.contains(&Verdict::Skipped) {
        chosen = search.shrink(chosen)?;
    }
    let found = search.examine_needs(chosen)?;
    // If no trial has passed, perhaps none can.
    if !search.seen.contains(&Verdict::Passed) && search.verdict(&Set::new())? == Verdict::Failed {
        return Ok(Found::Inconsistent);
    }
    Ok(found)
}

struct Search<'a> {
    oracle: &'a mut dyn Oracle,
    all: Set,
    seen: Vec<Verdict>,
}

impl Search<'_> {
    fn verdict(&mut self, set: &Set) -> Result<Verdict> {
        let verdict = match self.oracle.complete(set)? {
            Some(complete) => self.oracle.test(&complete)?,
            None => Verdict::Skipped,
        };
        self.seen.push(verdict);
        Ok(verdict)
    }

    fn fails(&mut self, set: &Set) -> Result<bool> {
        Ok(self.verdict(set)? == Verdict::Failed)
    }

    /// The part of `candidates` that is needed to fail, given that all of them together do. `None`
    /// if they turn out not to.
    fn narrow(&mut self, mut candidates: Vec<usize>) -> Result<Option<Set>> {
        let mut needed = Set::new();
        while !candidates.is_empty() {
            let len = self.shortest_failing_start(&needed, &candidates)?;
            candidates.truncate(len);
            needed.extend(candidates.pop());
            if self.fails(&needed)? {
                return Ok(Some(needed));
            }
            // If no trial has failed, perhaps none can.
            if !self.seen.contains(&Verdict::Failed) && !self.fails(&self.all.clone())? {
                break;
            }
        }
        Ok(None)
    }

    /// In place of a length whose trial is skipped, the nearest other one is tried.
    fn shortest_failing_start(&mut self, given: &Set, candidates: &[usize]) -> Result<usize> {
        let mut passes = 0;
        let mut fails = candidates.len();
        let mut skipped = Set::new();
        loop {
            let middle = (passes + fails) / 2;
            let untried = (passes + 1..fails).filter(|len| !skipped.contains(len));
            let Some(len) = untried.min_by_key(|len| len.abs_diff(middle)) else {
                return Ok(fails);
            };
            let set = given.iter().chain(&candidates[..len]).copied().collect();
            match self.verdict(&set)? {
                Verdict::Passed => passes = len,
                Verdict::Failed => fails = len,
                Verdict::Skipped => drop(skipped.insert(len)),
            }
        }
    }

    /// A skipped trial can make a change look needed that only made the others solvable.
    fn shrink(&mut self, set: Set) -> Result<Set> {
        for part in parts_to_try(&set) {
            if self.fails(&part)? {
                return self.shrink(part);
            }
        }
        Ok(set)
    }

    /// Looks among the changes that `chosen` has brought along, one of which may be at fault.
    fn examine_needs(&mut self, chosen: Set) -> Result<Found> {
        let complete = self.oracle.complete(&chosen)?.unwrap_or(chosen.clone());
        let brought = &complete - &chosen;
        if !brought.is_empty()
            && self.fails(&brought)?
            && let Some(inner) = self.narrow(Vec::from_iter(brought.clone()))?
            && self
                .oracle
                .complete(&inner)?
                .is_some_and(|it| it.len() < complete.len())
        {
            return self.examine_needs(inner);
        }

        // Two changes that need each other cannot be told apart.
        let mut culprits = chosen.clone();
        for &change in &brought {
            let its_needs = self.oracle.complete(&Set::from([change]))?;
            if its_needs.is_some_and(|needs| !needs.is_disjoint(&chosen)) {
                culprits.insert(change);
            }
        }
        let needed = &complete - &culprits;
        Ok(Found::Culprits { culprits, needed })
    }
}

/// The smaller sets within `set`, the smallest first.
fn parts_to_try(set: &Set) -> Vec<Set> {
    let mut parts = Vec::new();
    if set.len() <= SMALL_SET {
        for mask in 1..(1u32 << set.len()) - 1 {
            let chosen = set
                .iter()
                .enumerate()
                .filter(|(bit, _)| mask >> bit & 1 == 1);
            parts.push(Set::from_iter(chosen.map(|(_, change)| *change)));
        }
    } else {
        for &change in set {
            let alone = Set::from([change]);
            parts.extend([set - &alone, alone]);
        }
    }
    parts.sort_by_key(Set::len);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Stack {
        count: usize,
        /// It fails if it has all of these.
        fatal: Vec<usize>,
        /// The first of each pair brings the second along.
        needs: Vec<(usize, usize)>,
        /// One of a pair without the other cannot be solved.
        tied: Vec<(usize, usize)>,
        tested: BTreeSet<Set>,
    }

    impl Oracle for Stack {
        fn complete(&mut self, set: &Set) -> Result<Option<Set>> {
            let mut set = set.clone();
            for _ in 0..self.needs.len() {
                for (change, needed) in &self.needs {
                    set.extend(set.contains(change).then_some(needed));
                }
            }
            let is_split = |(a, b): &(usize, usize)| set.contains(a) != set.contains(b);
            Ok((!self.tied.iter().any(is_split)).then_some(set))
        }

        fn test(&mut self, set: &Set) -> Result<Verdict> {
            if !set.is_empty() && set.len() < self.count {
                self.tested.insert(set.clone());
            }
            let fails = self.fatal.iter().all(|change| set.contains(change));
            Ok(if fails {
                Verdict::Failed
            } else {
                Verdict::Passed
            })
        }
    }

    fn stack(count: usize, fatal: &[usize]) -> Stack {
        Stack {
            count,
            fatal: fatal.to_vec(),
            ..Stack::default()
        }
    }

    fn found(culprits: &[usize], needed: &[usize]) -> Found {
        Found::Culprits {
            culprits: culprits.iter().copied().collect(),
            needed: needed.iter().copied().collect(),
        }
    }

    #[test]
    fn one_culprit_among_forty_takes_at_most_seven_trials() {
        for culprit in 0..40 {
            let mut stack = stack(40, &[culprit]);
            assert_eq!(search(40, &mut stack).unwrap(), found(&[culprit], &[]));
            assert!(stack.tested.len() <= 7, "{culprit}: {}", stack.tested.len());
        }
    }

    #[test]
    fn every_pair_and_a_triple_are_found() {
        let pairs = (0..12).flat_map(|a| (0..a).map(move |b| vec![b, a]));
        for fatal in pairs.chain([vec![0, 5, 11]]) {
            assert_eq!(
                search(12, &mut stack(12, &fatal)).unwrap(),
                found(&fatal, &[])
            );
        }
    }

    #[test]
    fn unsolvable_trials_do_not_add_to_the_culprits() {
        for culprit in 0..12 {
            let mut stack = stack(12, &[culprit]);
            stack.tied = vec![(2, 9)];
            let expected = match culprit {
                2 | 9 => found(&[2, 9], &[]),
                _ => found(&[culprit], &[]),
            };
            assert_eq!(search(12, &mut stack).unwrap(), expected);
        }
    }

    #[test]
    fn what_a_change_brings_along_is_told_apart_from_it() {
        for (culprit, expected) in [
            (1, found(&[1], &[7])),
            (7, found(&[7], &[])),
            (3, found(&[3, 5], &[])),
            (5, found(&[3, 5], &[])),
        ] {
            let mut stack = stack(10, &[culprit]);
            stack.needs = vec![(1, 7), (3, 5), (5, 3)];
            assert_eq!(search(10, &mut stack).unwrap(), expected);
        }
    }

    #[test]
    fn trials_that_all_pass_or_all_fail_name_no_culprit() {
        for fatal in [&[99][..], &[]] {
            let mut stack = stack(40, fatal);
            assert_eq!(search(40, &mut stack).unwrap(), Found::Inconsistent);
            assert!(stack.tested.len() <= 7);
        }
    }
}
