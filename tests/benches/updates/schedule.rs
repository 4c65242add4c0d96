//! Which accounts each task calls on, drawn beforehand and the same for every contender.

use std::sync::Arc;

use fastrand::Rng;

use crate::workload::{Keys, Operation, Workload};

/// Calls drawn over all tasks: many more than there are keys, so that repeating them is harmless.
const CALLS: usize = 1 << 21;

#[derive(Clone, Copy)]
pub(crate) struct Call {
    /// The account that gains 1.
    pub(crate) to: u32,
    /// The account that loses 1, in a transfer.
    pub(crate) from: Option<u32>,
}

/// One list of calls for each task, which the task repeats until time is up.
pub(crate) struct Schedule {
    pub(crate) tasks: Vec<Arc<[Call]>>,
    accounts: usize,
}

impl Schedule {
    pub(crate) fn new(workload: &Workload) -> Self {
        let mut draw = sampler(workload.keys);
        let transfers = workload.operation == Operation::Transfer;
        let mut call = || {
            let to = draw();
            let mut others = std::iter::repeat_with(&mut draw).filter(|&from| from != to);
            Call { to, from: if transfers { others.next() } else { None } }
        };
        let list = |_| (0..CALLS / workload.tasks).map(|_| call()).collect();
        let tasks = (0..workload.tasks).map(list).collect();
        Self { tasks, accounts: workload.keys.count() as usize }
    }

    /// Every account's balance, once each task has made the given number of calls.
    pub(crate) fn balances(&self, calls_made: impl Iterator<Item = usize>) -> Vec<i64> {
        let mut balances = vec![0; self.accounts];
        for (calls, made) in self.tasks.iter().zip(calls_made) {
            for call in calls.iter().cycle().take(made) {
                balances[call.to as usize] += 1;
                if let Some(from) = call.from {
                    balances[from as usize] -= 1;
                }
            }
        }
        balances
    }
}

fn sampler(keys: Keys) -> Box<dyn FnMut() -> u32> {
    let mut rng = Rng::with_seed(1);
    match keys {
        Keys::Uniform(count) => Box::new(move || rng.u32(..count)),
        Keys::Zipf(count) => {
            let mut total = 0.0;
            let cumulative: Vec<f64> = (1..=count)
                .map(|rank| {
                    total += f64::from(rank).powf(-Keys::SKEW);
                    total
                })
                .collect();
            Box::new(move || {
                let point = rng.f64() * total;
                cumulative.partition_point(|&sum| sum < point) as u32
            })
        }
    }
}
