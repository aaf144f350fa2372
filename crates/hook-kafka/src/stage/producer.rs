//! A stage's producer, which holds its records until it is flushed and reports only failures.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::{
    Message as _,
    bindings::rd_kafka_flush,
    error::KafkaError,
    message::DeliveryResult,
    producer::{BaseProducer, Producer, ProducerContext},
    types::RDKafkaRespErr,
};

use crate::{
    Error, Partition, Refusal, Settings, WriteError,
    cluster::{Quiet, quiet_through},
    message::Outgoing,
    settings::TRANSACTION_TIMEOUT,
};

/// A failed record counts as unsent until its report is read.
const REPORT_INTERVAL_MS: i32 = 10;

/// The number of the input partition that a record stems from, so that a refusal can be traced to
/// it. It owns nothing, since a record that is written is never reported.
pub(super) type Input = usize;

pub(super) struct StageProducer {
    pub client: BaseProducer<Failures>,
}

impl StageProducer {
    pub fn new(
        settings: &Settings,
        transactional_id: Option<&str>,
        batch_limit: Option<usize>,
    ) -> Result<Self, Error> {
        let config = settings.stage_producer(transactional_id, batch_limit);
        let client = config.create_with_context(Failures::default())?;
        Ok(Self { client })
    }

    pub fn set_inputs(&self, inputs: &[Partition]) {
        *self.client.context().inputs.lock() = inputs.to_vec();
    }

    pub fn send(&self, record: Outgoing<'_, Input>) -> Result<(), Error> {
        let sent = match self.client.send(record) {
            Err((error, record)) if WriteError::from(&error) == WriteError::Busy => {
                self.flush()?;
                self.client.send(record)
            }
            sent => sent,
        };
        sent.map_err(|(error, record)| {
            let failures = self.client.context();
            self.explain(failures.describe(record.topic, &error, record.delivery_opaque))
        })
    }

    /// Sends the records, and returns once Kafka has them all.
    pub fn flush(&self) -> Result<(), Error> {
        let deadline = Instant::now() + TRANSACTION_TIMEOUT;
        while !self.flush_briefly() {
            self.tend();
            if Instant::now() > deadline {
                let error = Error::TimedOut("waiting for Kafka's acknowledgements".to_owned());
                return Err(self.explain(error));
            }
        }
        self.take_failure().map_or(Ok(()), Err)
    }

    /// Whether nothing is left to send. rdkafka's own `flush` returns before librdkafka has seen
    /// it, and waits in steps of 100 ms, thirty times a whole transaction.
    #[allow(unsafe_code)]
    fn flush_briefly(&self) -> bool {
        let client = self.client.client().native_ptr();
        // SAFETY: the client is alive, and the call is thread-safe.
        let result = unsafe { rd_kafka_flush(client, REPORT_INTERVAL_MS) };
        result == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR
    }

    /// Empties the queue of failures and log lines.
    pub fn tend(&self) {
        (0..self.client.in_flight_count().min(64)).for_each(|_| self.client.poll(Duration::ZERO));
    }

    /// A refused record spoils the transaction, and later calls then fail in vaguer words.
    pub fn explain(&self, error: Error) -> Error {
        self.tend();
        self.take_failure().unwrap_or(error)
    }

    fn take_failure(&self) -> Option<Error> {
        self.client.context().first.lock().take()
    }
}

#[derive(Default)]
pub(super) struct Failures {
    quiet: Quiet,
    inputs: Mutex<Vec<Partition>>,
    first: Mutex<Option<Error>>,
}

quiet_through!(Failures, quiet);

impl Failures {
    fn describe(&self, topic: &str, error: &KafkaError, input: Input) -> Error {
        let topic = topic.to_owned();
        let cause = match (WriteError::from(error), self.inputs.lock().get(input)) {
            (WriteError::Refused(Refusal::TooLarge), Some(input)) => {
                let input = input.clone();
                return Error::TooLarge { input, topic };
            }
            (WriteError::Refused(refusal), _) => refusal.to_string(),
            _ => error.to_string(),
        };
        Error::NotWritten { topic, cause }
    }
}

impl ProducerContext for Failures {
    type DeliveryOpaque = Input;

    fn delivery(&self, result: &DeliveryResult<'_>, input: Input) {
        if let Err((error, message)) = result {
            let describe = || self.describe(message.topic(), error, input);
            self.first.lock().get_or_insert_with(describe);
        }
    }
}
