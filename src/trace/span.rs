//! A span for each attempt of a traced record, to whichever OpenTelemetry tracer the program installed.

use std::collections::HashMap;
use std::sync::Arc;

use opentelemetry::global::{self, BoxedSpan};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span, SpanKind, Status, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use super::Trace;
use crate::guard::{CallContext, Response};

/// It has no id and no error's text, since traces go where payloads may not.
pub(crate) struct CallSpan {
    span: BoxedSpan,
    error: Option<&'static str>,
}

impl CallSpan {
    /// The provider is then told of this span, in place of its parent.
    pub(crate) fn begin(external: &str, context: &mut CallContext) -> Option<Box<Self>> {
        let state = context.trace.as_ref()?.state.clone();
        let headers: HashMap<_, _> =
            context.trace_headers().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let (parent, tracer) =
            (TraceContextPropagator::new().extract_with_context(&Context::new(), &headers), global::tracer("umavez"));
        let attributes = [
            KeyValue::new("umavez.attempt", i64::from(context.attempt)),
            KeyValue::new("messaging.destination.partition.id", context.subject.task.partition.to_string()),
        ];
        let builder = tracer.span_builder(external.to_owned()).with_kind(SpanKind::Client).with_attributes(attributes);
        let span = Some(builder.start_with_context(&tracer, &parent)).filter(Span::is_recording)?;
        let own = span.span_context();
        let parent = format!("00-{}-{}-{:02x}", own.trace_id(), own.span_id(), own.trace_flags());
        context.trace = Some(Arc::new(Trace { parent, state }));
        // An attempt that times out is dropped before its end.
        Some(Box::new(Self { span, error: Some("timeout") }))
    }

    pub(crate) fn end(mut self, response: &Response) {
        self.error = match response {
            Response::Answer(_) | Response::NotFound => None,
            Response::Error(error) => Some(error.cause().name()),
            Response::RefusedTogether | Response::Wasted(_) | Response::Unstorable(_) => Some("refused"),
        };
    }
}

impl Drop for CallSpan {
    fn drop(&mut self) {
        if let Some(error) = self.error {
            self.span.set_attribute(KeyValue::new("error.type", error));
            self.span.set_status(Status::error(error));
        }
    }
}
