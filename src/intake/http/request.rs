//! What a request asks for. All that matters of its head is read at once, so that no head is kept while it waits.

use std::time::{Duration, Instant};

use hyper::StatusCode;

use super::body::Body;
use super::closing::Closing;
use super::exchange::Exchange;
use super::guard;
use super::head::Head;
use super::refusal::Refusal;
use super::reply::Answer;
use super::routes::{self, Post};
use crate::firehose::wire::TARGET_HEADER;
use crate::intake::compatible::{self, SdkCall};
use crate::intake::context::{Context, Endpoint};
use crate::queue::Producer;

/// A request whose head has been understood.
pub struct Request {
    task: Result<Task, Refusal>,
    /// Set as soon as it is known, so that a refusal is counted for it.
    stream: Option<Producer>,
    is_from_sdk: bool,
}

enum Task {
    Post(Producer, Post),
    Flush(Duration),
    Sdk(Box<SdkCall>),
}

impl Request {
    pub fn new(context: &Context, endpoint: &Endpoint, head: &Head<'_>) -> Self {
        let (is_from_sdk, mut stream) = (head.headers.contains(TARGET_HEADER), None);
        let route = endpoint.route();
        let mut understand = || {
            if is_from_sdk {
                compatible::refuse_own_call(context, head)?;
            }
            guard::check_access(head.headers, route.token.as_deref())?;
            if is_from_sdk {
                return Ok(Task::Sdk(Box::new(SdkCall::new(head)?)));
            }
            stream = routes::stream_of(context, head.target.path(), &route.default_stream)?;
            match &stream {
                Some(stream) => Ok(Task::Post(stream.clone(), Post::new(head, context.default_ack)?)),
                None => routes::flush_timeout(head).map(Task::Flush),
            }
        };
        Self { task: understand(), stream, is_from_sdk }
    }

    pub async fn answer(self, context: &Context, closing: &Closing<'_>, body: &mut Body) -> Answer {
        let started = Instant::now();
        let mut exchange = Exchange::new(context, closing, body);
        let mut stream = self.stream;
        let result = match self.task {
            Ok(Task::Post(stream, post)) => post.answer(&mut exchange, &stream).await,
            Ok(Task::Flush(timeout)) => Box::pin(routes::flush(&exchange, timeout)).await,
            Ok(Task::Sdk(call)) => Box::pin(call.answer(&mut exchange, &mut stream)).await,
            Err(refusal) => Err(refusal),
        };
        context.note_activity();

        let stream = stream.as_ref();
        match result {
            Ok(answer) => {
                context.metrics.count_request(stream.map(Producer::metrics), StatusCode::OK);
                if let Some(stream) = stream {
                    stream.metrics().ack_duration.observe(started.elapsed().as_secs_f64());
                }
                answer
            }
            Err(refusal) => {
                let response = if self.is_from_sdk {
                    compatible::exception(&refusal, context.deadline.leaves_time_for_retries())
                } else {
                    refusal.response()
                };
                refusal.report(context, stream, response.status());
                refusal.add_headers(response).into()
            }
        }
    }
}
