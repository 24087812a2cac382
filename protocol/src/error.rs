//! Protocol errors.

use jsonrpsee::types::ErrorObjectOwned;
use serde::{Deserialize, Serialize};

words! {
    /// The stable name of an error, sent as `data.kind`.
    pub enum ErrorKind {
        ParseError,
        InvalidRequest,
        MethodNotFound,
        InvalidParams,
        Internal,
        NotInitialized,
        VersionMismatch,
        NotFound,
        AlreadyExists,
        /// Another process is writing to the session.
        Locked,
        LogDamaged,
        Storage,
        BadConfig,
        AlreadyDecided,
        /// The session is in a turn. Wait for its end, or cancel it.
        Busy,
        /// Too many requests in flight, or too many queued prompts. Try again.
        Overloaded,
        FrameTooLarge,
        ShuttingDown,
        /// The profile has no plugin that does this.
        Unavailable,
        /// The connection ended before the answer came. Never sent.
        Disconnected,
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Serialize, Deserialize)]
struct Data {
    kind: ErrorKind,
}

impl ErrorKind {
    pub fn error(self, message: impl ToString) -> Error {
        Error { kind: self, message: message.to_string() }
    }

    pub fn code(self) -> i32 {
        match self {
            Self::ParseError => -32700,
            Self::InvalidRequest | Self::FrameTooLarge => -32600,
            Self::MethodNotFound => -32601,
            Self::InvalidParams => -32602,
            Self::Internal => -32603,
            _ => -32000,
        }
    }
}

impl From<Error> for ErrorObjectOwned {
    fn from(error: Error) -> Self {
        Self::owned(error.kind.code(), error.message, Some(Data { kind: error.kind }))
    }
}

impl From<ErrorObjectOwned> for Error {
    fn from(error: ErrorObjectOwned) -> Self {
        let named = error.data().and_then(|data| serde_json::from_str::<Data>(data.get()).ok());
        let standard =
            [ErrorKind::ParseError, ErrorKind::InvalidRequest, ErrorKind::MethodNotFound, ErrorKind::InvalidParams];
        let kind = named.map(|data| data.kind).or(standard.into_iter().find(|kind| kind.code() == error.code()));
        kind.unwrap_or(ErrorKind::Internal).error(error.message())
    }
}
