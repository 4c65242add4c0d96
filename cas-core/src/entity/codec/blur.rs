//! What a loose trace leaves out of a value, so that values which are alike have the same trace.

use std::cell::RefCell;

/// How much of a value its likeness shows.
#[derive(Clone, Copy)]
pub(super) enum Detail {
    Full,
    /// Strings are all alike.
    WithoutText,
}

/// Says what a loose trace holds in place of a scalar.
pub(super) struct Blur {
    pub detail: Detail,
    pub floats: RefCell<Vec<f64>>,
}

impl Blur {
    #[cold]
    pub fn text<'t>(&self, text: &'t str) -> &'t str {
        let is_zero = |digits: &&str| digits.bytes().all(|byte| matches!(byte, b'0' | b'.'));
        match self.detail {
            Detail::Full => text.strip_prefix('-').filter(is_zero).unwrap_or(text),
            Detail::WithoutText => "",
        }
    }

    #[cold]
    pub fn float(&self, number: f64) -> f64 {
        if !number.is_finite() {
            return number;
        }
        self.floats.borrow_mut().push(number);
        0.0
    }
}
