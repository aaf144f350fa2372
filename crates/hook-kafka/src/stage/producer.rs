//! A stage's producer, which holds its records until it is flushed and reports only failures.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::{
    Message as _,
    bindings::rd_kafka_flush,
    error::{KafkaError, RDKafkaErrorCode as Code},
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
        batch_limit: usize,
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
        self.check(self.await_answers())
    }

    /// Sends the records. Only [`StageProducer::check`] tells whether Kafka took them.
    pub fn await_answers(&self) -> Result<(), Error> {
        let deadline = Instant::now() + TRANSACTION_TIMEOUT;
        while !self.flush_briefly() {
            self.tend();
            if Instant::now() > deadline {
                let what = "waiting for Kafka's acknowledgements";
                return Err(Error::TimedOut(what.to_owned()));
            }
        }
        Ok(())
    }

    /// Passes if `result` does and no record has failed.
    pub fn check(&self, result: Result<(), Error>) -> Result<(), Error> {
        result.map_err(|error| self.explain(error))?;
        let Failures { first, purged, .. } = &**self.client.context();
        let failure = first.lock().take().or_else(|| purged.lock().take());
        failure.map_or(Ok(()), Err)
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
        self.read_reports(64);
    }

    fn read_reports(&self, most: i32) {
        // The count includes unsent records, which have no report yet.
        (0..self.client.in_flight_count().min(most)).for_each(|_| self.client.poll(Duration::ZERO));
    }

    /// A refused record spoils the transaction, and later calls then fail in vaguer words.
    pub fn explain(&self, error: Error) -> Error {
        // The refusal is reported a moment after it has spoiled it.
        self.flush_briefly();
        self.read_reports(i32::MAX);
        let Failures { first, purged, .. } = &**self.client.context();
        match (first.lock().take(), purged.lock().take(), error) {
            (Some(refusal), ..) => refusal,
            // A purge is the only sign of a topic that the transaction may not write.
            (None, Some(Error::NotWritten { topic, .. }), Error::Client(cause)) => {
                Error::NotWritten { topic, cause }
            }
            (None, _, error) => error,
        }
    }
}

#[derive(Default)]
pub(super) struct Failures {
    quiet: Quiet,
    inputs: Mutex<Vec<Partition>>,
    first: Mutex<Option<Error>>,
    /// What is still queued when a transaction fails is reported first, and is never the cause.
    purged: Mutex<Option<Error>>,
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
            let kept = match error.rdkafka_error_code() {
                Some(Code::PurgeQueue | Code::PurgeInflight) => &self.purged,
                _ => &self.first,
            };
            kept.lock().get_or_insert_with(describe);
        }
    }
}
