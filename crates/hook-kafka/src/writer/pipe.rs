//! A producer that copies no value, and whose acknowledgements are handled on the runtime's own
//! threads. librdkafka can do both, but rdkafka offers neither.
//!
//! rdkafka's polling thread would cost a wake-up for each record, and free on one thread what
//! another allocated. librdkafka instead calls back when its queue fills.

#![allow(unsafe_code)]

use std::{
    ffi::{CString, c_void},
    ptr,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use rdkafka::{
    bindings::{
        self as native, rd_kafka_vtype_t::*, rd_kafka_vu_s__bindgen_ty_1 as Argument,
        rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 as Memory,
    },
    error::KafkaError,
    producer::{BaseProducer, Producer, ProducerContext},
};
use relay_core::record::Record;
use tokio::sync::Notify;

/// Goes with a record, and keeps its value alive until the delivery report.
pub(super) struct Loan<W> {
    pub waiter: W,
    _value: Option<Bytes>,
}

pub(super) struct Pipe<C: ProducerContext> {
    pub producer: BaseProducer<C>,
    queue: *mut native::rd_kafka_queue_t,
    _has_events: Arc<Notify>,
}

// SAFETY: librdkafka's queues are thread-safe.
unsafe impl<C: ProducerContext> Send for Pipe<C> {}
// SAFETY: as above.
unsafe impl<C: ProducerContext> Sync for Pipe<C> {}

impl<C: ProducerContext> Pipe<C> {
    /// `has_events` is notified whenever [`Pipe::handle_events`] has new work.
    pub fn new(producer: BaseProducer<C>, has_events: Arc<Notify>) -> Self {
        unsafe extern "C" fn notify(_: *mut native::rd_kafka_t, has_events: *mut c_void) {
            // SAFETY: the pipe owns a count of the `Arc` until it has removed this callback.
            unsafe { &*has_events.cast::<Notify>() }.notify_one();
        }
        // SAFETY: the producer is alive, and outlives the queue's handle.
        let queue = unsafe {
            let queue = native::rd_kafka_queue_get_main(producer.client().native_ptr());
            native::rd_kafka_queue_cb_event_enable(
                queue,
                Some(notify),
                Arc::as_ptr(&has_events).cast_mut().cast(),
            );
            queue
        };
        has_events.notify_one();
        Self {
            producer,
            queue,
            _has_events: has_events,
        }
    }

    /// Without a partition, the key chooses one.
    pub fn send<W>(
        &self,
        topic: &str,
        partition: Option<i32>,
        record: &Record,
        waiter: W,
    ) -> Result<(), KafkaError>
    where
        C: ProducerContext<DeliveryOpaque = Box<Loan<W>>>,
    {
        let (topic, partition) = (CString::new(topic)?, partition.unwrap_or(-1));
        let value = record.value.clone();
        let (key_memory, value_memory) = (memory(&record.key), memory(&value));
        let loan = Box::into_raw(Box::new(Loan {
            waiter,
            _value: value,
        }));
        // SAFETY: librdkafka copies the topic, key and headers during these calls, and reads the
        // value only until it reports on it, which is when rdkafka frees the loan. It takes the
        // headers and the loan only if it takes the record.
        unsafe {
            let headers = native::rd_kafka_headers_new(record.headers.len());
            for header in &record.headers {
                let (name, value) = (header.name.as_bytes(), memory(&header.value));
                let (name_size, size) = (name.len() as isize, value.size as isize);
                native::rd_kafka_header_add(
                    headers,
                    name.as_ptr().cast(),
                    name_size,
                    value.ptr,
                    size,
                );
            }
            let (cstr, ptr) = (topic.as_ptr(), loan.cast());
            let arguments = [
                (RD_KAFKA_VTYPE_TOPIC, Argument { cstr }),
                (RD_KAFKA_VTYPE_PARTITION, Argument { i32_: partition }),
                (RD_KAFKA_VTYPE_KEY, Argument { mem: key_memory }),
                (RD_KAFKA_VTYPE_VALUE, Argument { mem: value_memory }),
                (RD_KAFKA_VTYPE_HEADERS, Argument { headers }),
                (RD_KAFKA_VTYPE_OPAQUE, Argument { ptr }),
            ]
            .map(|(vtype, u)| native::rd_kafka_vu_t { vtype, u });
            let client = self.producer.client().native_ptr();
            let error = native::rd_kafka_produceva(client, arguments.as_ptr(), arguments.len());
            if error.is_null() {
                return Ok(());
            }
            let code = native::rd_kafka_error_code(error);
            native::rd_kafka_error_destroy(error);
            native::rd_kafka_headers_destroy(headers);
            drop(Box::from_raw(loan));
            Err(KafkaError::MessageProduction(code.into()))
        }
    }

    pub fn handle_events(&self) {
        // SAFETY: the handle is valid until `drop`.
        while unsafe { native::rd_kafka_queue_length(self.queue) } > 0 {
            self.producer.poll(Duration::ZERO);
        }
    }
}

fn memory(bytes: &Option<Bytes>) -> Memory {
    let start = bytes.as_deref().map_or(ptr::null(), <[u8]>::as_ptr);
    Memory {
        ptr: start.cast_mut().cast(),
        size: bytes.as_ref().map_or(0, Bytes::len),
    }
}

impl<C: ProducerContext> Drop for Pipe<C> {
    fn drop(&mut self) {
        // SAFETY: the handle is valid, and not used again. The callback runs under the queue's
        // lock, so none is running once it is removed.
        unsafe {
            native::rd_kafka_queue_cb_event_enable(self.queue, None, ptr::null_mut());
            native::rd_kafka_queue_destroy(self.queue);
        }
    }
}
