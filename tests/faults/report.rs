//! The figures of a run, which show that it put the stores to the test.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use cas_core::Stats;

use crate::history::{Ending, History, Kind};
use crate::verdict::Judge;
use crate::workload::MIX;

pub struct Report {
    name: &'static str,
    began: Instant,
    took: Duration,
    faults: BTreeMap<String, usize>,
    endings: BTreeMap<String, usize>,
    calls: BTreeMap<Kind, usize>,
    /// Answered calls that no failover excuses, by kind.
    judged: BTreeMap<Kind, usize>,
    answered: usize,
    messages: usize,
    stats: Stats,
}

impl Report {
    pub fn begin(name: &'static str) -> Self {
        Self {
            name,
            began: Instant::now(),
            took: Duration::ZERO,
            faults: BTreeMap::new(),
            endings: BTreeMap::new(),
            calls: BTreeMap::new(),
            judged: MIX.map(|(kind, _)| (kind, 0)).into(),
            answered: 0,
            messages: 0,
            stats: Stats::default(),
        }
    }

    pub fn count_fault(&mut self, fault: impl fmt::Debug) {
        *self.faults.entry(format!("{fault:?}")).or_default() += 1;
    }

    pub fn count_calls(&mut self, histories: &[History], judge: &Judge, stats: Stats) {
        (self.took, self.stats) = (self.began.elapsed(), stats);
        self.messages = histories.iter().map(|history| history.messages.len()).sum();
        for call in histories.iter().flat_map(|history| &history.calls) {
            *self.calls.entry(call.kind).or_default() += 1;
            let ending = match &call.ending {
                Ending::Failed(error) => format!("{:?}", error.kind()),
                ending => format!("{ending:?}"),
            };
            *self.endings.entry(ending).or_default() += 1;
            if let Ending::Answered = call.ending {
                self.answered += 1;
                *self.judged.entry(call.kind).or_default() += usize::from(!judge.excuses(call));
            }
        }
    }

    pub fn assert_not_vacuous(&self) {
        let calls: usize = self.calls.values().sum();
        assert!(2 * self.answered > calls, "most calls went unanswered");
        for (kind, &count) in &self.judged {
            assert!(count > 0, "no {kind:?} was judged in full");
        }
        let Stats { merged_calls, conflicts, resends, .. } = self.stats;
        assert!(merged_calls > 0 && conflicts > 0 && resends > 0, "{:?}", self.stats);
        assert!(self.messages > 0, "nothing was published");
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (calls, faults): (usize, usize) =
            (self.calls.values().sum(), self.faults.values().sum());
        let judged: usize = self.judged.values().sum();
        writeln!(f, "{}: {calls} calls and {faults} faults in {:.0?}", self.name, self.took)?;
        writeln!(f, "  {judged} answers away from failovers, {} messages", self.messages)?;
        writeln!(f, "  {:?}", self.stats)?;
        table(f, "calls", self.calls.iter().map(|(kind, count)| (format!("{kind:?}"), count)))?;
        table(f, "endings", &self.endings)?;
        table(f, "faults", &self.faults)
    }
}

fn table<'a>(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    rows: impl IntoIterator<Item = (impl fmt::Display, &'a usize)>,
) -> fmt::Result {
    writeln!(f, "  {title}")?;
    rows.into_iter().try_for_each(|(name, count)| writeln!(f, "  {count:>9}  {name}"))
}
