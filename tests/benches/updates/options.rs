//! What the command line and the environment ask for.

use std::env;
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use crate::contender::Entry;
use crate::studies;
use crate::workload::{self, Workload};

pub(crate) struct Options {
    pub(crate) workloads: Vec<Workload>,
    pub(crate) studies: Vec<&'static str>,
    pub(crate) contenders: Vec<Entry>,
    pub(crate) rounds: NonZeroUsize,
    pub(crate) duration: Duration,
}

impl Options {
    pub(crate) fn from_env(mut contenders: Vec<Entry>) -> Result<Self> {
        let (names, patterns): (Vec<_>, Vec<_>) = env::args()
            .skip(1)
            .filter(|arg| !arg.starts_with('-'))
            .partition(|word| contenders.iter().any(|entry| entry.name == word));
        contenders.retain(|entry| names.is_empty() || names.iter().any(|name| name == entry.name));

        Ok(Self {
            workloads: select_workloads(&patterns)?,
            studies: studies::NAMES
                .iter()
                .copied()
                .filter(|name| patterns.iter().any(|it| matches(it, name)))
                .collect(),
            contenders,
            rounds: setting("CAS_BENCH_ROUNDS", "3")?,
            duration: Duration::try_from_secs_f64(setting("CAS_BENCH_SECONDS", "1")?)?,
        })
    }
}

fn select_workloads(patterns: &[String]) -> Result<Vec<Workload>> {
    if patterns.is_empty() {
        return Ok(workload::MAIN.to_vec());
    }
    let all = [workload::MAIN, workload::VARIATIONS].concat();

    let names: Vec<_> =
        all.iter().map(|workload| workload.name).chain(studies::NAMES.iter().copied()).collect();
    for pattern in patterns {
        let known = names.iter().any(|name| matches(pattern, name));
        ensure!(known, "`{pattern}` matches no contender and none of: {}", names.join(", "));
    }
    let wanted = |workload: &Workload| patterns.iter().any(|it| matches(it, workload.name));
    Ok(all.into_iter().filter(wanted).collect())
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern == "all" || name.contains(pattern)
}

fn setting<T: FromStr>(name: &str, default: &str) -> Result<T> {
    let text = env::var(name).unwrap_or_else(|_| default.to_owned());
    text.parse().map_err(|_| anyhow!("{name} must be a positive number, not `{text}`"))
}
