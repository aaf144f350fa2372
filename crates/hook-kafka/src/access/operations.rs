//! Asks Kafka what this user may do with a topic. rdkafka does not wrap that call.

#![allow(unsafe_code)]

use std::{ffi::CString, ptr, slice, time::Duration};

use rdkafka::{ClientContext, bindings::*, client::Client};

/// `None` if the broker does not say.
pub(super) fn allowed_on(
    client: &Client<impl ClientContext>,
    topic: &str,
    timeout: Duration,
) -> Option<Vec<rd_kafka_AclOperation_t>> {
    let (client, topic) = (client.native_ptr(), CString::new(topic).ok()?);
    // SAFETY: the client outlives this call, and each object made here is destroyed once, after
    // its last use. librdkafka copies the request's arguments.
    unsafe {
        let queue = rd_kafka_queue_new(client);
        let topics = rd_kafka_TopicCollection_of_topic_names([topic.as_ptr()].as_mut_ptr(), 1);
        let options = rd_kafka_AdminOptions_new(
            client,
            rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
        );
        rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
        let timeout = timeout.as_millis() as i32;
        rd_kafka_AdminOptions_set_request_timeout(options, timeout, ptr::null_mut(), 0);
        rd_kafka_DescribeTopics(client, topics, options, queue);
        // The request's own timeout ends the wait.
        let event = rd_kafka_queue_poll(queue, -1);
        let allowed = read(event);
        rd_kafka_event_destroy(event);
        rd_kafka_AdminOptions_destroy(options);
        rd_kafka_TopicCollection_destroy(topics);
        rd_kafka_queue_destroy(queue);
        allowed
    }
}

/// # Safety
///
/// `event` is null or alive.
unsafe fn read(event: *mut rd_kafka_event_t) -> Option<Vec<rd_kafka_AclOperation_t>> {
    // SAFETY: every pointer is checked, and points into the event.
    unsafe {
        let result = rd_kafka_event_DescribeTopics_result(event);
        if result.is_null()
            || rd_kafka_event_error(event) != rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
        {
            return None;
        }
        let mut count = 0;
        let topics = rd_kafka_DescribeTopics_result_topics(result, &mut count);
        if count == 0 {
            return None;
        }
        let allowed = rd_kafka_TopicDescription_authorized_operations(*topics, &mut count);
        (!allowed.is_null()).then(|| slice::from_raw_parts(allowed, count).to_vec())
    }
}
