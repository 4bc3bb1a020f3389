//! A daemon's logs and its export of traces.

use std::{
    env, fmt,
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use anyhow::Context;
use berth_model::{Time, TraceContext, Window};
use opentelemetry::{
    InstrumentationScope,
    trace::{Event, Link, SpanId, SpanKind, Status, TracerProvider},
};
use opentelemetry_otlp::{Protocol, WithExportConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{
        BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider, SpanData, SpanEvents, SpanLinks, SpanProcessor,
    },
};
use tracing::{Level, field::Field};
use tracing_subscriber::{
    EnvFilter, Layer,
    field::MakeExt,
    filter::Targets,
    fmt::format::{self, Writer},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

pub use opentelemetry::KeyValue;

use crate::trace::span_context;

/// openraft reports every failed call to a peer that is down; the controller says that once.
const DEFAULT_LOG_FILTER: &str = "info,openraft=off,tiny_http=warn";
/// Room for the spans of a burst of jobs. When it is full, spans are dropped and nothing waits.
const QUEUED_SPANS: usize = 16_384;
/// The spans that are waiting die with a process that is killed.
const EXPORT_DELAY: Duration = Duration::from_millis(200);
const LAST_EXPORT_TIMEOUT: Duration = Duration::from_secs(1);

static EXPORT: OnceLock<Arc<BatchSpanProcessor>> = OnceLock::new();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Sends the last spans when it is dropped.
#[must_use]
pub struct Telemetry(Option<SdkTracerProvider>);

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(provider) = &self.0 {
            provider.shutdown_with_timeout(LAST_EXPORT_TIMEOUT).ok();
        }
    }
}

/// Logs to stderr as `BERTH_LOG` says, exports spans if an OTLP endpoint is set, and makes any panic end the process,
/// which would otherwise live on without one of its actors. Call it first, outside any runtime.
pub fn init(service: &'static str, instance: &str, format: LogFormat) -> anyhow::Result<Telemetry> {
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::abort();
    }));

    let filter = variable("BERTH_LOG").map_or(DEFAULT_LOG_FILTER.into(), |more| format!("{DEFAULT_LOG_FILTER},{more}"));
    let filter = EnvFilter::try_new(filter).context("BERTH_LOG is not a list such as `debug,openraft=info`")?;
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false).log_internal_errors(false);
    let log = match format {
        LogFormat::Text => log.with_target(false).fmt_fields(format::debug_fn(write_field).delimited(" ")).boxed(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).boxed(),
    };

    let provider = wants_export().then(|| start_export(service, instance)).transpose()?;
    let spans = provider.as_ref().map(|provider| {
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("berth"));
        let layer = layer.with_location(false).with_threads(false).with_target(false).with_tracked_inactivity(false);
        layer.with_filter(Targets::new().with_target("berth", Level::INFO))
    });
    tracing_subscriber::registry().with(log.with_filter(filter)).with(spans).try_init()?;
    Ok(Telemetry(provider))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn wants_export() -> bool {
    let is = |name, value: &str| variable(name).is_some_and(|given| given.eq_ignore_ascii_case(value));
    let asked = variable("OTEL_EXPORTER_OTLP_ENDPOINT").or(variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")).is_some()
        || is("OTEL_TRACES_EXPORTER", "otlp");
    asked && !is("OTEL_SDK_DISABLED", "true") && !is("OTEL_TRACES_EXPORTER", "none")
}

fn start_export(service: &'static str, instance: &str) -> anyhow::Result<SdkTracerProvider> {
    let mut exporter = opentelemetry_otlp::SpanExporter::builder().with_http();
    // The standard's default. The library's is JSON, which is dearer, and which not every collector takes.
    if variable("OTEL_EXPORTER_OTLP_PROTOCOL").or(variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")).is_none() {
        exporter = exporter.with_protocol(Protocol::HttpBinary);
    }
    let exporter = exporter.build().context("cannot follow the OTEL_* variables")?;
    let mut batching = BatchConfigBuilder::default();
    if variable("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
        batching = batching.with_max_queue_size(QUEUED_SPANS);
    }
    if variable("OTEL_BSP_SCHEDULE_DELAY").is_none() {
        batching = batching.with_scheduled_delay(EXPORT_DELAY);
    }
    let resource = Resource::builder()
        .with_service_name(variable("OTEL_SERVICE_NAME").unwrap_or(service.into()))
        .with_attribute(KeyValue::new("service.instance.id", instance.to_owned()))
        .with_attribute(KeyValue::new("service.version", crate::frame::RELEASE))
        .build();
    let mut processor = BatchSpanProcessor::builder(exporter).with_batch_config(batching.build()).build();
    processor.set_resource(&resource);
    let processor = EXPORT.get_or_init(|| Arc::new(processor)).clone();
    Ok(SdkTracerProvider::builder().with_span_processor(SharedProcessor(processor)).build())
}

/// Users' text cannot break a line or reach the terminal.
fn write_field(writer: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(writer, "{field}=")?;
    }
    format!("{value:?}").chars().try_for_each(|character| match character {
        control if control.is_control() => write!(writer, "{}", control.escape_default()),
        printable => writer.write_char(printable),
    })
}

/// Lets live spans and recorded ones share one queue.
#[derive(Debug)]
struct SharedProcessor(Arc<BatchSpanProcessor>);

impl SpanProcessor for SharedProcessor {
    fn on_start(&self, _: &mut opentelemetry_sdk::trace::Span, _: &opentelemetry::Context) {}

    fn on_end(&self, span: SpanData) {
        self.0.on_end(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }
}

pub fn exports_spans() -> bool {
    EXPORT.get().is_some()
}

/// A span built afterwards from recorded times. Unlike an open span, it does not die with a process.
#[derive(Clone, Debug)]
pub struct RecordedSpan {
    pub name: String,
    pub context: TraceContext,
    /// All zeros for the root of a trace.
    pub parent: [u8; 8],
    pub window: Window,
    pub attributes: Vec<KeyValue>,
    pub events: Vec<(Time, String)>,
    pub links: Vec<TraceContext>,
    pub failure: Option<String>,
}

impl RecordedSpan {
    pub fn new(name: impl Into<String>, context: TraceContext, parent: &TraceContext, window: Window) -> RecordedSpan {
        let (name, (attributes, events, links)) = (name.into(), Default::default());
        RecordedSpan { name, context, parent: parent.span_id, window, attributes, events, links, failure: None }
    }

    /// Never waits.
    pub fn export(self) {
        let Some(processor) = EXPORT.get().filter(|_| self.context.sampled) else { return };
        let instant = |time: Time| SystemTime::UNIX_EPOCH + (time - Time::EPOCH).duration();
        let mut events = SpanEvents::default();
        events.events.extend(self.events.into_iter().map(|(at, text)| Event::new(text, instant(at), Vec::new(), 0)));
        let mut links = SpanLinks::default();
        links.links.extend(self.links.iter().map(|link| Link::with_context(span_context(link))));
        processor.on_end(SpanData {
            span_context: span_context(&self.context),
            parent_span_id: SpanId::from_bytes(self.parent),
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: self.name.into(),
            start_time: instant(self.window.start),
            end_time: instant(self.window.end.max(self.window.start)),
            attributes: self.attributes,
            dropped_attributes_count: 0,
            events,
            links,
            status: self.failure.map_or(Status::Unset, Status::error),
            instrumentation_scope: InstrumentationScope::builder("berth").build(),
        });
    }
}
