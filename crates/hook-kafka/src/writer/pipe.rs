//! A producer whose acknowledgements are handled on the runtime's own threads.
//!
//! rdkafka's polling thread would cost a wake-up for each record, and free on one thread what
//! another allocated. librdkafka can instead call back when its queue fills, which rdkafka
//! offers only for consumers.

#![allow(unsafe_code)]

use std::{ffi::c_void, ptr, sync::Arc, time::Duration};

use rdkafka::{
    bindings as native,
    producer::{BaseProducer, Producer, ProducerContext},
};
use tokio::sync::Notify;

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

    pub fn handle_events(&self) {
        // SAFETY: the handle is valid until `drop`.
        while unsafe { native::rd_kafka_queue_length(self.queue) } > 0 {
            self.producer.poll(Duration::ZERO);
        }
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
