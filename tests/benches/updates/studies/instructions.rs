//! The instructions that client and server spend on one update. Unlike rates, these hardly vary.
//!
//! The program runs itself again under callgrind, which follows it into the servers that it starts.
//! Workloads with several stores are left out, since what they do depends on timers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, process};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;

use super::{Lines, line};
use crate::contender::Contender;
use crate::library::{Hash, Indexed, Library};
use crate::measure::{Trial, fill};
use crate::report::with_commas;
use crate::schedule::Schedule;
use crate::site::Site;
use crate::workload::{MAIN, VARIATIONS};

const WORKLOADS: [&str; 6] = ["hot-1", "skewed-1", "few", "single", "spread", "indexed"];
const CALLS: usize = 10_240;
/// Names the directory for callgrind's files. It is set only in the run under callgrind.
const DIRECTORY: &str = "CAS_BENCH_CALLGRIND";

pub(super) async fn count() -> Result<Lines> {
    match env::var_os(DIRECTORY) {
        Some(directory) => {
            let lines = count_under_callgrind(&PathBuf::from(&directory)).await?;
            fs::write(Path::new(&directory).join("table"), serde_json::to_vec(&lines)?)?;
            process::exit(0);
        }
        None => run_under_callgrind(),
    }
}

fn run_under_callgrind() -> Result<Lines> {
    let directory = tempfile::tempdir()?;
    let status = Command::new("valgrind")
        .args(["--tool=callgrind", "--quiet", "--instr-atstart=no", "--trace-children=yes"])
        .arg("--trace-children-skip=*/sh,*/callgrind_control")
        .arg(format!("--callgrind-out-file={}/%p", directory.path().display()))
        .arg(env::current_exe()?)
        .args(["--bench", "instructions"])
        .env(DIRECTORY, directory.path())
        .status()
        .context("counting instructions needs valgrind on PATH")?;
    ensure!(status.success(), "the run under callgrind failed");
    Ok(serde_json::from_slice(&fs::read(directory.path().join("table"))?)?)
}

async fn count_under_callgrind(directory: &Path) -> Result<Lines> {
    let mut lines = vec![line(["Instructions an update", "Client", "Server"])];
    for workload in MAIN.iter().chain(VARIATIONS).filter(|it| WORKLOADS.contains(&it.name)) {
        let (site, schedule) = (&Site::start(workload).await, &Schedule::new(workload));
        let trial = &Trial { workload, site, schedule, duration: Duration::ZERO };
        let [client, server] = match workload.indexed {
            true => count_one(Library::<Indexed>::connect(trial).await?, trial, directory).await?,
            false => count_one(Library::<Hash>::connect(trial).await?, trial, directory).await?,
        };
        lines.push(line([workload.name, &with_commas(client), &with_commas(server)]));
    }
    Ok(lines)
}

/// The store that is counted has created the accounts, so it remembers them as it would after a while.
async fn count_one(store: impl Contender, trial: &Trial<'_>, directory: &Path) -> Result<[u64; 2]> {
    fill(&store, trial.workload).await?;
    let server = trial.site.server().info("process_id").await.context("no process id")?;
    let (store, processes) = (Arc::new(store), [process::id(), server]);
    control(processes, "--instr=on")?;
    let tasks = trial.schedule.tasks.iter().map(|calls| {
        let (store, calls, count) =
            (Arc::clone(&store), Arc::clone(calls), CALLS / trial.workload.tasks);
        tokio::spawn(async move {
            for call in &calls[..count] {
                store.update(call.to.into()).await?;
            }
            anyhow::Ok(())
        })
    });
    try_join_all(tasks).await?.into_iter().collect::<Result<()>>()?;
    control(processes, "--dump")?;
    control(processes, "--instr=off")?;
    let [client, server] = processes.map(|id| take_total(directory, id));
    Ok([client? / CALLS as u64, server? / CALLS as u64])
}

fn control(processes: [u32; 2], command: &str) -> Result<()> {
    for id in processes {
        let output = Command::new("callgrind_control").arg(command).arg(id.to_string()).output()?;
        ensure!(output.status.success(), "callgrind_control {command} failed");
    }
    Ok(())
}

/// The instructions in the one dump that the process `id` has made, which this then removes.
fn take_total(directory: &Path, id: u32) -> Result<u64> {
    let mut files = fs::read_dir(directory)?.flatten().map(|entry| entry.path());
    let is_dump = |path: &PathBuf| {
        path.extension().is_some() && path.file_stem().is_some_and(|stem| *stem == *id.to_string())
    };
    let dump = files.find(is_dump).context("callgrind has made no dump")?;
    let text = fs::read_to_string(&dump)?;
    fs::remove_file(dump)?;
    let total = text.lines().find_map(|line| line.strip_prefix("totals:"));
    Ok(total.context("the dump has no total")?.trim().parse()?)
}
