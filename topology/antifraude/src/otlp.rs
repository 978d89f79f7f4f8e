//! Sends the spans of calls to an OpenTelemetry collector, as the standard `OTEL_*` variables say.

use anyhow::Context;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;

/// Dropping it sends the last spans.
pub(crate) struct Export(SdkTracerProvider);

/// `None` unless an endpoint is set: nothing is sent to a default address.
pub(crate) fn start(application: &str) -> anyhow::Result<Option<Export>> {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if !["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"].into_iter().any(is_set) {
        return Ok(None);
    }
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build();
    let exporter = exporter.context("cannot export traces. Check the OTEL_EXPORTER_OTLP_* variables")?;
    let mut resource = Resource::builder();
    if !is_set("OTEL_SERVICE_NAME") {
        resource = resource.with_service_name(application.to_owned());
    }
    let provider = SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build()).build();
    opentelemetry::global::set_tracer_provider(provider.clone());
    Ok(Some(Export(provider)))
}

impl Drop for Export {
    fn drop(&mut self) {
        self.0.shutdown().unwrap_or_else(|error| tracing::warn!(%error, "the last spans were not exported"));
    }
}
