//! How proposals become groups, and how a group that nobody waits for is given up.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

use super::group::{Group, Member};
use super::merger::InFlight;
use super::proposal::derive_further;
use super::{Edit, Footing, GroupId, Joined, Members, Merger, NotJoined, Proposal, Ready};
use crate::backend::{Action, Commit, Expected, Step};
use crate::kernel::{Extras, Remedies, Setback, Signal};
use crate::model::Key;

/// A group takes no more keys and writes than this from further proposals, and no more bytes.
const FULL_AT_ITEMS: usize = 1024;
const FULL_AT_BYTES: usize = 16 << 20;

impl Merger {
    /// Makes a proposal the latest state of its keys, and merges it with every pending group that it
    /// touches. It is left empty if it is accepted.
    pub(in crate::kernel) fn propose(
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
            _ if proposal.must_go_alone() => Footing::Alone,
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
        let bytes = edit_bytes + proposal.extras.as_ref().map_or(0, |extras| extras.size());
        self.backlog += bytes;
        let group = &mut self.groups[id.place];
        if let Some(extras) = proposal.extras.take() {
            group.extras.append(*extras);
        }
        group.commit.is_upkeep &= proposal.is_upkeep;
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
            items += group.commit.steps.len() + group.extras.writes.len();
            bytes += group.members.bytes;
        }
        let has_room = || items < FULL_AT_ITEMS && bytes + proposal.size() < FULL_AT_BYTES;
        has >= needs && (!proposal.accumulates() || has_room())
    }

    fn new_group(&mut self, replicas: u32, deadline: Instant) -> GroupId {
        let (made, signals) = (self.tick(), smallvec![(Signal::default(), 0)]);
        let place = self.groups.insert(Group {
            made,
            commit: Commit { is_upkeep: true, ..Commit::new([], deadline) },
            extras: Extras::default(),
            members: Members {
                keys: SmallVec::new(),
                signals,
                bytes: 0,
                remedies: Remedies::default(),
            },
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
        let Commit { steps, sending, is_upkeep, .. } = other.commit;
        group.commit.steps.extend(steps);
        group.commit.is_upkeep &= is_upkeep;
        group.extras.append(other.extras);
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
            let expected = Expected { record: latest.record.clone(), scope: edit.scope.clone() };
            group.commit.steps.push(Step::new(key.key.clone(), expected, Action::Keep));
            let (before, after) = (latest.state, latest.state);
            group.members.keys.push(Member { id: edit.key, before, after, size: 0, derived: None });
            group.keys_in_flight += usize::from(key.in_flight.is_some());
            (id, group.members.keys.len() - 1)
        });
        let (step, member) = (&mut group.commit.steps[place], &mut group.members.keys[place]);
        if let Some(record) = edit.action.result() {
            (latest.record, latest.state, member.after) = (record.clone(), tick, tick);
        }
        let growth = edit.size().saturating_sub(member.size);
        member.size += growth;
        step.expected.scope.widen(&edit.scope);
        step.action.then(edit.action);
        derive_further(&mut member.derived, edit.derived);
        edit.shared_checks.into_iter().for_each(|check| group.extras.share(check));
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
    pub(in crate::kernel) fn route(&self, id: GroupId) -> Option<(&Key, u32)> {
        let group = self.group(id)?;
        let key = group.commit.steps.first().map(|step| &step.key).or(group.extras.first_key())?;
        Some((key, group.replicas))
    }

    /// How many calls wait for a group. One that is gone has none.
    pub(in crate::kernel) fn callers_of(&self, id: GroupId) -> usize {
        self.group(id).map_or(0, |group| group.waiting)
    }

    /// Closes a group to further proposals so that it can be sent.
    ///
    /// Since it was announced it may have gone, or gained a key with a request in flight. It is then
    /// not given: a group is announced again whenever it becomes ready.
    pub(in crate::kernel) fn take_group(&mut self, id: GroupId) -> Option<(Commit, Members)> {
        self.group(id).filter(|group| group.keys_in_flight == 0)?;
        let Group { mut commit, mut extras, mut members, .. } = self.groups.remove(id.place);
        for (member, step) in members.keys.iter().zip(&commit.steps) {
            let key = &mut self.keys[member.id.0];
            (key.pending, key.in_flight) = (None, Some(InFlight::Commit));
            member.derived.iter().for_each(|derived| derived.add_to(step, &mut extras));
        }
        members.remedies = extras.move_into(&mut commit);
        Some((commit, members))
    }
}
