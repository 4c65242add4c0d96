//! Finding the keys of a type.

use std::sync::Arc;

use futures_util::stream::{self, Stream, TryStreamExt};

use super::Context;
use crate::backend::ScanPage;
use crate::entity::codec::KeyKind;
use crate::entity::{Family, KeyParts};
use crate::kernel::{Call, Topic};
use crate::model::{Key, KeyPrefix, Result};

/// The keys in one page of a scan that may be entities', and where to go on.
pub(crate) struct KeyPage {
    pub keys: Vec<(Key, KeyKind)>,
    pub next: Option<String>,
}

impl Context {
    /// A page of the keys of `family` under `prefix`, in whichever scope they are.
    pub async fn key_page(
        &self,
        topic: &Topic,
        family: &Family,
        prefix: &KeyPrefix,
        cursor: Option<&str>,
    ) -> Result<KeyPage> {
        let call = Call::begin(self, topic, "scan", Key::from(&*prefix.to_string()))?;
        let ScanPage { keys, next } =
            call.query(|| self.kernel.backend.scan(prefix, cursor)).await?;
        let with_kinds = keys.into_iter().map(|key| (self.key_kind(family, &key), key));
        let keys = with_kinds
            .filter(|(key_kind, _)| *key_kind != KeyKind::None)
            .map(|(key_kind, key)| (key.of_form(family.form), key_kind));
        Ok(KeyPage { keys: keys.collect(), next })
    }

    fn key_kind(&self, family: &Family, key: &Key) -> KeyKind {
        let root = self.namespace().root_of(key);
        // No id leads to a key in another partition than its own.
        let is_astray = self.namespace().partitions().is_some()
            && self.namespace().outermost().key(&key.as_str()[root.len()..]) != *key;
        if is_astray {
            KeyKind::None
        } else {
            (family.key_kind)(KeyParts::of(key, root).prefix, key)
        }
    }
}

/// The keys of `family` under `prefix`. A page that cannot be had by the deadline ends them with an error.
pub(crate) fn keys_from(
    context: Context,
    topic: &Arc<Topic>,
    family: &'static Family,
    prefix: KeyPrefix,
) -> impl Stream<Item = Result<(Key, KeyKind)>> + Send + use<> {
    let scan = (prefix, context, Arc::clone(topic));
    let pages = stream::try_unfold(
        (scan, Some(None)),
        move |(scan, cursor): (_, Option<Option<String>>)| async move {
            let (Some(cursor), (prefix, context, topic)) = (cursor, &scan) else {
                return Result::Ok(None);
            };
            let KeyPage { keys, next } =
                context.key_page(topic, family, prefix, cursor.as_deref()).await?;
            Ok(Some((stream::iter(keys.into_iter().map(Ok)), (scan, next.map(Some)))))
        },
    );
    pages.try_flatten()
}
