//! Everything that talks to Kafka. No other crate sees rdkafka; callers choose topics and keys.

mod access;
mod admin;
mod cluster;
mod complaint;
pub mod embedded;
mod error;
mod group;
mod message;
mod reader;
mod settings;
pub mod stage;
mod topics;
mod writer;

pub use access::Permission;
pub use admin::{Provision, TopicState};
pub use cluster::{Cluster, Listing};
pub use error::Error;
pub use group::Group;
pub use message::{Message, Partition};
pub use reader::{Reader, Start};
pub use settings::{Credentials, Settings, check_property, is_secret_property};
pub use topics::{Names, Retention, TopicSpec, check_topic_name};
pub use writer::{Acknowledgement, Channel, Refusal, WriteError, Writer};
