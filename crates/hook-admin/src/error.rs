use std::{io, path::PathBuf};

use http::StatusCode;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {} (data_dir): {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    #[error("another admin is using {}; give each its own data_dir", .0.display())]
    InUse(PathBuf),
    #[error("the index: {0}")]
    Index(#[from] rusqlite::Error),
    #[error("the index is not open yet; it needs Kafka to start")]
    NoIndex,
    #[error(transparent)]
    Kafka(#[from] hook_kafka::Error),
    #[error(transparent)]
    Deliver(#[from] hook_deliver::Error),
    #[error("send the admin token as `Authorization: Bearer <token>`")]
    Unauthorized,
    #[error("this token can look, but not act")]
    ReadOnly,
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("Kafka no longer holds this record")]
    Expired,
    #[error("too many {0} at once; try again shortly")]
    Busy(&'static str),
}

impl From<hook_deliver::Invalid> for Error {
    fn from(invalid: hook_deliver::Invalid) -> Self {
        Self::Invalid(invalid.to_string())
    }
}

impl Error {
    /// The reply's status and error code.
    pub fn classify(&self) -> (StatusCode, &'static str) {
        use hook_deliver::Error as Deliver;
        match self {
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Self::ReadOnly => (StatusCode::FORBIDDEN, "read_only"),
            Self::Invalid(_) | Self::Deliver(Deliver::Invalid(_)) => {
                (StatusCode::BAD_REQUEST, "invalid")
            }
            Self::NotFound(_)
            | Self::Deliver(Deliver::NoSuchEndpoint(_) | Deliver::NoSuchReplay(_)) => {
                (StatusCode::NOT_FOUND, "not_found")
            }
            Self::Expired => (StatusCode::GONE, "expired"),
            Self::Busy(_) => (StatusCode::TOO_MANY_REQUESTS, "busy"),
            Self::NoIndex | Self::Kafka(_) | Self::Deliver(Deliver::Kafka(_)) => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
            }
            Self::Deliver(_) => (StatusCode::CONFLICT, "conflict"),
            Self::File(..) | Self::InUse(_) | Self::Index(_) => {
                (StatusCode::INTERNAL_SERVER_ERROR, "internal")
            }
        }
    }

    /// Whether the index's file is beyond use.
    pub(crate) fn is_damage(&self) -> bool {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
        matches!(self, Self::Index(error)
            if matches!(error.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase)))
    }
}
