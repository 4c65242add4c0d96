//! Effects, as `steps.lua` and `effects.lua` describe them.

use cas_core::Key;
use cas_core::backend::{Delay, Effect, Item, Lapse, Message, Take};

use super::packer::{Options, Packer, Runs};
use crate::commit::{millis, millis_rounded_up};

/// The part of `KEYS` that `effects` have. Each key is a step.
pub(super) fn effect_keys(effects: &[Effect]) -> impl Iterator<Item = &Key> + Clone {
    effects.iter().flat_map(|effect| [effect.key()].into_iter().chain(effect.helper_key()))
}

pub(super) fn pack_effect(runs: &mut Runs<'_>, effect: &Effect, more: usize) {
    let append = |options: &mut Options<'_>| {
        options.flag("append", true);
        options.flag("moved", matches!(effect, Effect::Forward(_)));
    };
    match effect {
        Effect::Append(message) => {
            begin(runs, 1, more, append).text(Message::FIELD).text(&message.body);
        }
        Effect::Forward(forward) => {
            let packer = begin(runs, forward.fields.len(), more, append);
            forward.fields.iter().for_each(|(name, value)| _ = packer.text(name).text(value));
        }
        Effect::Delay(delay) => _ = begin(runs, 0, more, |options| pack_delay(options, delay)),
        Effect::Lapse(lapse) => _ = begin(runs, 0, more, |options| pack_lapse(options, lapse)),
        Effect::Take(take) => _ = begin(runs, 0, more, |options| pack_take(options, take)),
    }
    if effect.helper_key().is_some() {
        runs.begin(2).boolean(false).boolean(false);
    }
}

/// Begins a step that compares no record. The caller writes its `fields`.
fn begin<'r>(
    runs: &'r mut Runs<'_>,
    fields: usize,
    more: usize,
    fill: impl FnOnce(&mut Options<'_>),
) -> &'r mut Packer {
    runs.begin(2 + 2 * fields).boolean(false).options(|options| {
        options.add("more").integer(more as u64);
        fill(options);
    })
}

fn pack_delay(options: &mut Options<'_>, delay: &Delay) {
    options.add("delay").integer(millis_rounded_up(delay.after));
    options.add("bell").integer(millis(Delay::BELL_LIFETIME));
    options.add("item").text(&delay.message.0);
}

fn pack_lapse(options: &mut Options<'_>, lapse: &Lapse) {
    options.add("lapse").integer(millis_rounded_up(lapse.after));
    options.add("item").text(lapse.record.as_str());
}

fn pack_take(options: &mut Options<'_>, take: &Take) {
    let (kind, item) = match &take.item {
        Item::Pending { group, id } => {
            options.add("group").text(&**group);
            ("pending", &id.to_string().into_bytes())
        }
        Item::Entry(id) => ("entry", &id.to_string().into_bytes()),
        Item::Delayed(message) => ("delayed", &message.0),
    };
    options.add("take").text(kind);
    options.add("item").text(item);
}
