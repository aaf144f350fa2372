/// No error holds a secret, or more of a URL than its host.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kafka(#[from] hook_kafka::Error),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("there is no endpoint {0:?}")]
    NoSuchEndpoint(String),
    #[error("there is no replay {0:?}")]
    NoSuchReplay(String),
    #[error("the replay {0} has finished, so there is nothing to cancel")]
    ReplayFinished(String),
    #[error("the endpoint {0} exists already")]
    Exists(String),
    #[error("the endpoint {0} stands in the settings file, so it can only be paused and resumed")]
    InSettingsFile(String),
    #[error("set HOOK_SECRET_KEY, which encrypts the URLs and secrets that are stored in Kafka")]
    NoSecretKey,
    #[error("cannot decrypt the endpoint {0}; HOOK_SECRET_KEY is not the one that stored it")]
    Undecryptable(String),
    #[error("cannot use {} (data_dir): {}", .0.display(), .1)]
    File(std::path::PathBuf, std::io::Error),
}

/// A value that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {reason}")]
pub struct Invalid {
    pub field: &'static str,
    pub reason: String,
}

impl Invalid {
    pub(crate) fn new(field: &'static str, reason: impl ToString) -> Self {
        Self {
            field,
            reason: reason.to_string(),
        }
    }
}

impl From<Error> for hook_kafka::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Kafka(error) => error,
            other => Self::task(other),
        }
    }
}
