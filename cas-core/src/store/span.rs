//! The tracing span of a call.

use tracing::Span;
use tracing::field::Empty;

use crate::model::Key;

/// The name of a span is a constant, so each operation has a call site of its own. OpenTelemetry
/// takes its name from `otel.name`, which can also include the topic's name.
#[cold]
pub(super) fn open_span(operation: &'static str, entity: &'static str, key: &Key) -> Span {
    macro_rules! span {
        ($name:expr) => {
            tracing::debug_span!(
                $name,
                otel.name = match entity.starts_with('_') {
                    true => operation.to_owned(),
                    false => format!("{operation} {entity}"),
                },
                entity,
                operation,
                key = (!key.as_str().is_empty()).then(|| key.abridged().to_string()),
                attempts = Empty,
                queued_ms = Empty,
                otel.status_code = Empty,
                "error.type" = Empty,
            )
        };
    }
    macro_rules! one_of {
        ($($operation:literal)*) => {
            match operation {
                $($operation => span!(concat!("cas.", $operation)),)*
                _ => span!("cas.internal"),
            }
        };
    }
    one_of! {
        "get" "inspect" "create" "put" "compare_and_swap" "delete" "delete_if" "apply" "apply_async"
        "apply_blind" "increment" "transaction" "find" "scan" "migrate"
    }
}
