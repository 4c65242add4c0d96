//! How the value of a plain field is copied, by code that does not know its type.

use std::any::Any;

use super::plain::Plain;

pub(super) type FieldCopy = Option<Box<dyn Any + Send>>;

/// How a plain field of type `V` goes into a snapshot and comes out.
#[derive(Debug)]
pub struct Copying<V> {
    pub(super) store: fn(&V, &mut FieldCopy),
    pub(super) load: fn(&FieldCopy) -> Option<V>,
    pub(super) equals: fn(&V, &FieldCopy) -> bool,
}

/// `Eq` leaves out floats, whose `==` takes `-0.0` for `0.0`.
impl<V: Plain + Clone + Eq + Send + 'static> Copying<V> {
    pub(super) const NEW: Self = Self {
        store: |value, copy| match copy.as_mut().and_then(|it| it.downcast_mut::<V>()) {
            Some(old) => old.clone_from(value),
            None => *copy = Some(Box::new(value.clone())),
        },
        load: |copy| copy.as_ref()?.downcast_ref().cloned(),
        equals: |value, copy| copy.as_ref().and_then(|it| it.downcast_ref()) == Some(value),
    };
}
