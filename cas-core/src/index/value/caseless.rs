//! Text that is compared without regard to case.

use ::caseless::Caseless as _;
use unicode_normalization::UnicodeNormalization;

use super::Indexable;
use crate::entity::{Values, encoding_of};

/// The key of an index in which `Ada`, `ADA` and `ａｄａ` are one name.
///
/// It holds text in the form that Unicode defines for *compatibility caseless matching*. So case, and
/// the way in which a letter is encoded, make no difference. Accents do, and no language's own rules
/// apply. The entity keeps the text as it was typed.
///
/// ```
/// use cas_core::{Caseless, ErrorKind, MemoryStore, Versioned};
///
/// #[derive(Versioned, Clone, Debug)]
/// #[versioned(unique(by_nick: Caseless = |p| [Caseless::new(&p.nick)]))]
/// struct Player { id: u64, nick: String }
///
/// # #[tokio::main] async fn main() -> cas_core::Result<()> {
/// let players = MemoryStore::new().repository();
/// players.create(Player { id: 1, nick: "Straße".into() }).await?;
/// let rival = players.create(Player { id: 2, nick: "STRASSE".into() }).await;
/// assert_eq!(rival.unwrap_err().kind(), ErrorKind::Duplicate);
/// assert_eq!(players.find(Player::INDEXES.by_nick.starts_with("sTr")).count().await?, 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Caseless(String);

impl Caseless {
    /// Folds and normalizes `text`.
    pub fn new(text: impl AsRef<str>) -> Self {
        let text = text.as_ref();
        if text.is_ascii() {
            return Self(text.to_ascii_lowercase());
        }
        // Definition D146 of the standard, but composed at the end, so that `e` is no prefix of `é`.
        Self(text.nfd().default_case_fold().nfkd().default_case_fold().nfkc().collect())
    }

    /// The folded text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Indexable for Caseless {
    type Value = Self;

    const ENCODING: u64 = encoding_of("caseless", &[]);

    fn __encode(&self, values: &mut Values) {
        values.push(&self.0);
    }
}
