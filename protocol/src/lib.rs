//! What dshd and its clients share: wire types, the event vocabulary, errors and the JSON-RPC peer.

/// Declares types as the wire spells them: camelCase, with absent options left out.
macro_rules! wire {
    ($($(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* })*) => {
        $(wire!(@fields [$(#[$meta])* pub struct $name] [] $($fields)*);)*
    };
    (@fields [$($head:tt)*] [$($done:tt)*]) => {
        #[derive(Debug, Clone, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $($head)* { $($done)* }
    };
    (@fields $head:tt [$($done:tt)*] $(#[$meta:meta])* pub $field:ident: Option<$type:ty>, $($rest:tt)*) => {
        wire!(@fields $head [
            $($done)* $(#[$meta])* #[serde(default, skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,
        ] $($rest)*);
    };
    (@fields $head:tt [$($done:tt)*] $(#[$meta:meta])* pub $field:ident: $type:ty, $($rest:tt)*) => {
        wire!(@fields $head [$($done)* $(#[$meta])* pub $field: $type,] $($rest)*);
    };
}

/// Declares enums whose variants the wire spells in kebab-case.
macro_rules! words {
    ($($(#[$meta:meta])* pub enum $name:ident { $($variants:tt)* })*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "kebab-case")]
        $(#[$meta])* pub enum $name { $($variants)* }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = serde::de::value::Error;

            fn from_str(word: &str) -> Result<Self, Self::Err> {
                serde::Deserialize::deserialize(serde::de::value::StrDeserializer::new(word))
            }
        }
    )*};
}

mod env;
mod error;
pub mod events;
mod message;
pub mod methods;
pub mod notifications;
pub mod paths;
pub mod peer;
pub mod schema;
pub mod ssh;

pub use env::Env;
pub use error::{Error, ErrorKind};
pub use events::{Event, EventData, Header};
pub use message::{Attachment, Block, Message, Role, Source, ToolSchema, Usage};
pub use methods::Method;
pub use notifications::Notification;

/// Within a version, changes only add.
pub const PROTOCOL_VERSION: u32 = 1;
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// Milliseconds since the Unix epoch.
pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}

fn is_false(value: &bool) -> bool {
    !value
}
