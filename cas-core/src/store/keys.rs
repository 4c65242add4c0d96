//! Finding keys by a scan of the backend.

use std::sync::Arc;

use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};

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
        let ScanPage { keys, next } = self.scan(topic, prefix, cursor).await?;
        Ok(KeyPage { keys: self.keys_of(family, keys), next })
    }

    async fn scan(
        &self,
        topic: &Topic,
        prefix: &KeyPrefix,
        cursor: Option<&str>,
    ) -> Result<ScanPage> {
        let call = Call::begin(self, topic, "scan", Key::from(&*prefix.to_string()))?;
        call.query(|| self.kernel.backend.scan(prefix, cursor)).await
    }

    /// Those of `keys` that may be keys of `family`.
    fn keys_of(&self, family: &Family, keys: Vec<Key>) -> Vec<(Key, KeyKind)> {
        let with_kinds = keys.into_iter().map(|key| (self.key_kind(family, &key), key));
        with_kinds
            .filter(|(key_kind, _)| *key_kind != KeyKind::None)
            .map(|(key_kind, key)| (key.of_form(family.form), key_kind))
            .collect()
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

/// Every key under `prefix`, whatever it holds, in pages. A key may come twice.
pub(crate) fn pages_from(
    context: Context,
    topic: Arc<Topic>,
    prefix: KeyPrefix,
) -> impl Stream<Item = Result<Vec<Key>>> + Send + use<> {
    let scan = (prefix, context, topic);
    stream::try_unfold(
        (scan, Some(None)),
        |(scan, cursor): (_, Option<Option<String>>)| async move {
            let (Some(cursor), (prefix, context, topic)) = (cursor, &scan) else { return Ok(None) };
            let ScanPage { keys, next } = context.scan(topic, prefix, cursor.as_deref()).await?;
            Ok(Some((keys, (scan, next.map(Some)))))
        },
    )
}

/// The keys of `family` under `prefix`. A page that cannot be had by the deadline ends them with an error.
pub(crate) fn keys_from(
    context: Context,
    topic: &Arc<Topic>,
    family: &'static Family,
    prefix: KeyPrefix,
) -> impl Stream<Item = Result<(Key, KeyKind)>> + Send + use<> {
    let pages = pages_from(context.clone(), Arc::clone(topic), prefix);
    pages.map_ok(move |keys| stream::iter(context.keys_of(family, keys)).map(Ok)).try_flatten()
}
