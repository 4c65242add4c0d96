/// Gives a type the serde form of its text. Its `FromStr` must fail with an [`Error`](super::Error).
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let parsed = <String as serde::Deserialize>::deserialize(deserializer)?.parse();
                parsed.map_err(|error: $crate::model::Error| {
                    serde::de::Error::custom(error.message())
                })
            }
        }
    };
}

pub(crate) use serde_as_text;
