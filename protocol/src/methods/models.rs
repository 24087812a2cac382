//! Providers and their keys.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

wire! {
    /// The providers that a new session could use.
    pub struct ProviderList {}

    pub struct Providers {
        pub providers: Vec<ProviderInfo>,
    }

    pub struct ProviderInfo {
        pub provider: String,
        pub models: Vec<String>,
        /// It has a key or a route of the user's, or needs neither.
        pub is_ready: bool,
        /// The name of its key. Absent if it takes none.
        pub key_name: Option<String>,
        /// Where that key was found. The key itself is never sent.
        pub key_source: Option<String>,
    }

    /// Stores a key, for every later request that finds none in its environment.
    pub struct CredentialSet {
        /// Such as `DEEPSEEK_API_KEY`.
        pub name: String,
        pub secret: Secret,
    }

    pub struct CredentialSaved {
        /// The file that was changed.
        pub file: String,
        /// This client's environment has a variable of that name, which wins.
        pub is_shadowed: bool,
    }
}

/// Never printed.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Secret")
    }
}
