//! How proposals become groups, and how a group that nobody waits for is given up.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

use super::{Edit, Footing, InFlight, KeyId, Merger, Proposal, Ready, Tick};
use crate::backend::index::Indexing;
use crate::backend::{Action, Check, Commit, Effect, Step};
use crate::engine::signal::{Setback, Signal};
use crate::model::Key;

/// A group takes no more keys and effects than this from further proposals, and no more bytes.
const FULL_AT_ITEMS: usize = 1024;
const FULL_AT_BYTES: usize = 16 << 20;
/// A large group has several signals, so that its callers can be woken in parts.
const CALLS_PER_SIGNAL: usize = 16;

/// Names one group for good. Its place is used again, but its tick never is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GroupId {
    place: usize,
    made: Tick,
}

/// Proposals that share keys, merged into one commit. They succeed or fail together.
pub(super) struct Group {
    made: Tick,
    pub commit: Commit,
    pub members: Members,
    /// How many of its keys have a request in flight. It is sent once none has.
    pub keys_in_flight: usize,
    /// How many of its callers still wait for it.
    waiting: usize,
    replicas: u32,
    /// The worst footing that a proposal in it has, and the best that one needs.
    footing: Footing,
    needs: Footing,
}

/// Whom the outcome of a group's commit concerns.
pub(crate) struct Members {
    /// One for each step of the commit.
    pub keys: SmallVec<[Member; 1]>,
    /// Each with the number of proposals whose callers listen to it.
    pub(super) signals: SmallVec<[(Signal, usize); 1]>,
    pub bytes: usize,
}

/// A key's part in a group.
pub(crate) struct Member {
    pub id: KeyId,
    /// The state that the group's step checks, and the one that it leaves.
    pub(super) before: Tick,
    pub(super) after: Tick,
    size: usize,
}

/// A proposal's place in a group.
pub(crate) struct Joined {
    pub signal: Signal,
    /// Whether other proposals were there first.
    pub merged: bool,
    /// A key of the proposal, which leads to its group even if that is united with another.
    key: Option<KeyId>,
    group: GroupId,
}

/// Why a proposal was not accepted.
pub(crate) enum NotJoined {
    /// It came too late, and the attempt must be made again.
    Overtaken,
    /// A group is in the way. It can be proposed again after this signal.
    Blocked(Signal),
}

impl Members {
    pub(in crate::engine) fn proposals(&self) -> usize {
        self.signals.iter().map(|(_, proposals)| proposals).sum()
    }
}

impl Merger {
    /// Makes a proposal the latest state of its keys, and merges it with every pending group that it
    /// touches. It is left empty if it is accepted.
    pub(in crate::engine) fn propose(
        &mut self,
        proposal: &mut Proposal,
        is_under_turn: bool,
        replicas: u32,
        deadline: Instant,
    ) -> Result<Joined, NotJoined> {
        let mut footing = if is_under_turn { Footing::UnderTurn } else { Footing::Read };
        let mut touched = SmallVec::<[GroupId; 2]>::new();
        for edit in &proposal.edits {
            let key = &self.keys[edit.key.0];
            let latest = key.latest.as_ref().filter(|latest| latest.state == edit.seen);
            if latest.ok_or(NotJoined::Overtaken)?.verified == 0 {
                footing = Footing::Guessed;
            }
            touched.extend(key.pending.map(|(group, _)| group));
        }
        if touched.len() > 1 {
            touched.sort_unstable();
            touched.dedup();
        }
        let needs = match proposal.needs {
            Footing::Alone => Footing::Alone,
            _ if proposal.claims() => Footing::Alone,
            needs => needs.min(footing),
        };
        if !touched.is_empty() && !self.can_join(&touched, proposal, footing, needs) {
            let (signal, _) = &self.groups[touched[0].place].members.signals[0];
            return Err(NotJoined::Blocked(Arc::clone(signal)));
        }

        let largest = touched.iter().max_by_key(|id| self.groups[id.place].members.keys.len());
        let id = largest.copied().unwrap_or_else(|| self.new_group(replicas, deadline));
        touched.iter().filter(|&&other| other != id).for_each(|&other| self.unite(id, other));
        let key = proposal.edits.first().map(|edit| edit.key);
        let edit_bytes: usize = proposal.edits.drain(..).map(|edit| self.accept(id, edit)).sum();
        let bytes = edit_bytes + proposal.effects.iter().map(Effect::size).sum::<usize>();
        self.backlog += bytes;
        let group = &mut self.groups[id.place];
        group.commit.effects.append(&mut proposal.effects);
        group.commit.sending.deadline = group.commit.sending.deadline.max(deadline);
        group.members.bytes += bytes;
        (group.footing, group.needs) = (group.footing.min(footing), group.needs.max(needs));
        if touched.is_empty() && group.keys_in_flight == 0 {
            self.ready.push(Ready::Commit(id));
        }
        Ok(Joined { signal: group.add_caller(), merged: !touched.is_empty(), key, group: id })
    }

    #[inline]
    fn can_join(&self, ids: &[GroupId], proposal: &Proposal, has: Footing, needs: Footing) -> bool {
        let (mut has, mut needs, mut items, mut bytes) = (has, needs, 0, 0);
        for group in ids.iter().map(|id| &self.groups[id.place]) {
            (has, needs) = (has.min(group.footing), needs.max(group.needs));
            items += group.commit.steps.len() + group.commit.effects.len();
            bytes += group.members.bytes;
        }
        let has_room = || items < FULL_AT_ITEMS && bytes + proposal.size() < FULL_AT_BYTES;
        has >= needs && (!proposal.accumulates() || has_room())
    }

    fn new_group(&mut self, replicas: u32, deadline: Instant) -> GroupId {
        let (made, signals) = (self.tick(), smallvec![(Signal::default(), 0)]);
        let place = self.groups.insert(Group {
            made,
            commit: Commit::new([], deadline),
            members: Members { keys: SmallVec::new(), signals, bytes: 0 },
            keys_in_flight: 0,
            waiting: 0,
            replicas,
            footing: Footing::UnderTurn,
            needs: Footing::Guessed,
        });
        GroupId { place, made }
    }

    /// Moves `other` into the group `id`. A key has one pending group, so they have none in common.
    fn unite(&mut self, id: GroupId, other: GroupId) {
        let other = self.groups.remove(other.place);
        let group = &mut self.groups[id.place];
        for (place, member) in (group.members.keys.len()..).zip(&other.members.keys) {
            self.keys[member.id.0].pending = Some((id, place));
        }
        let Commit { steps, effects, sending } = other.commit;
        group.commit.steps.extend(steps);
        group.commit.effects.extend(effects);
        group.commit.sending.deadline = group.commit.sending.deadline.max(sending.deadline);
        group.members.keys.extend(other.members.keys);
        group.members.signals.extend(other.members.signals);
        group.members.bytes += other.members.bytes;
        group.keys_in_flight += other.keys_in_flight;
        group.waiting += other.waiting;
        group.footing = group.footing.min(other.footing);
        group.needs = group.needs.max(other.needs);
    }

    /// Adds `edit` to its key's step in the group `id`, and says by how many bytes that grew.
    #[inline]
    fn accept(&mut self, id: GroupId, edit: Edit) -> usize {
        let tick = self.tick();
        let (group, key) = (&mut self.groups[id.place], &mut self.keys[edit.key.0]);
        let latest = key.latest.as_mut().expect("the edit was made on it");
        let (_, place) = *key.pending.get_or_insert_with(|| {
            let check = Check { expected: latest.record.clone(), scope: edit.scope.clone() };
            group.commit.steps.push(Step::new(key.key.clone(), check, Action::Keep));
            let (before, after) = (latest.state, latest.state);
            group.members.keys.push(Member { id: edit.key, before, after, size: 0 });
            group.keys_in_flight += usize::from(key.in_flight.is_some());
            (id, group.members.keys.len() - 1)
        });
        let (step, member) = (&mut group.commit.steps[place], &mut group.members.keys[place]);
        if let Some(record) = edit.action.result() {
            (latest.record, latest.state, member.after) = (record.clone(), tick, tick);
        }
        let growth = edit.size().saturating_sub(member.size);
        member.size += growth;
        step.check.scope.widen(&edit.scope);
        step.action.then(edit.action);
        Indexing::then(&mut step.indexing, edit.indexing);
        growth
    }

    /// Notes that a caller has stopped waiting, and says whether that has taken its change back.
    ///
    /// It has if the group is still pending and nobody else waits for it.
    pub fn withdraw(&mut self, joined: &Joined) -> bool {
        let pending = joined.key.and_then(|key| self.keys[key.0].pending);
        let id = pending.map_or(joined.group, |(id, _)| id);
        let is_theirs = |(signal, _): &(Signal, usize)| Arc::ptr_eq(signal, &joined.signal);
        if !self.group(id).is_some_and(|group| group.members.signals.iter().any(is_theirs)) {
            return false;
        }
        self.groups[id.place].waiting -= 1;
        let is_abandoned = self.groups[id.place].waiting == 0;
        if is_abandoned {
            self.cancel(id, &Setback::Overtaken);
        }
        is_abandoned
    }

    /// Drops a pending group, and takes its changes back.
    pub(super) fn cancel(&mut self, id: GroupId, setback: &Setback) {
        let Group { commit, members, .. } = self.groups.remove(id.place);
        for (member, step) in members.keys.iter().zip(&commit.steps) {
            self.keys[member.id.0].pending = None;
            self.undo(member, step);
            self.advance(member.id);
        }
        self.tell(&members, &Err(setback.clone()).into());
    }

    fn group(&self, id: GroupId) -> Option<&Group> {
        self.groups.get(id.place).filter(|group| group.made == id.made)
    }

    pub(super) fn group_mut(&mut self, id: GroupId) -> &mut Group {
        &mut self.groups[id.place]
    }

    /// The key and the replica count by which a group is routed, unless it is gone.
    pub(in crate::engine) fn route(&self, id: GroupId) -> Option<(&Key, u32)> {
        self.group(id).map(|group| (group.commit.key(), group.replicas))
    }

    /// How many calls wait for a group. One that is gone has none.
    pub(in crate::engine) fn callers_of(&self, id: GroupId) -> usize {
        self.group(id).map_or(0, |group| group.waiting)
    }

    /// Closes a group to further proposals so that it can be sent.
    ///
    /// Since it was announced it may have gone, or gained a key with a request in flight. It is then
    /// not given: a group is announced again whenever it becomes ready.
    pub(in crate::engine) fn take_group(&mut self, id: GroupId) -> Option<(Commit, Members)> {
        self.group(id).filter(|group| group.keys_in_flight == 0)?;
        let Group { commit, members, .. } = self.groups.remove(id.place);
        for member in &members.keys {
            let key = &mut self.keys[member.id.0];
            (key.pending, key.in_flight) = (None, Some(InFlight::Commit));
        }
        Some((commit, members))
    }
}

impl Group {
    #[inline]
    fn add_caller(&mut self) -> Signal {
        let signals = &mut self.members.signals;
        if signals.last().is_some_and(|(_, calls)| *calls >= CALLS_PER_SIGNAL) {
            signals.push((Signal::default(), 0));
        }
        let (signal, calls) = signals.last_mut().expect("a group has a signal");
        (*calls, self.waiting) = (*calls + 1, self.waiting + 1);
        Arc::clone(signal)
    }
}
