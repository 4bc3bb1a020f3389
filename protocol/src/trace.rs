//! W3C trace contexts, and their passage in and out of `tracing` spans.

use berth_model::{AttemptId, TraceContext};
use opentelemetry::{
    Context,
    trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState},
};
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// A malformed header starts a new trace, as the standard asks.
pub fn parse_traceparent(text: &str) -> Option<TraceContext> {
    let mut fields = text.trim().split('-');
    let mut hex = |digits: usize| {
        let field = fields.next().filter(|field| field.len() == digits && !field.starts_with('+'))?;
        u128::from_str_radix(field, 16).ok()
    };
    let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    (version != 0xff && trace != 0 && span != 0).then(|| TraceContext {
        trace_id: trace.to_be_bytes(),
        span_id: (span as u64).to_be_bytes(),
        sampled: flags & 1 == 1,
    })
}

pub fn traceparent(context: &TraceContext) -> String {
    format!("00-{}-{:016x}-{:02x}", context.trace_id_hex(), u64::from_be_bytes(context.span_id), context.sampled as u8)
}

/// A span of the same trace whose id every process works out alike, from what the span stands for.
pub fn derive(context: &TraceContext, kind: &str, numbers: [u64; 2]) -> TraceContext {
    // FNV-1a, because the standard library's hash may change between releases.
    let bytes = context.trace_id.into_iter().chain(kind.bytes()).chain(numbers.into_iter().flat_map(u64::to_be_bytes));
    let hash =
        bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    TraceContext { span_id: hash.max(1).to_be_bytes(), ..*context }
}

/// The span in which an attempt's script runs, given its job's context. The job gets it as its `TRACEPARENT`.
pub fn run_span(job: &TraceContext, attempt: AttemptId) -> TraceContext {
    derive(job, "run", [attempt.job.0, attempt.number.into()])
}

/// Makes `span`, which has not been entered yet, a child of `parent`, and returns the context to pass on: the span's
/// own if it is exported, and otherwise `parent`. A `trace_id` field that the span declares is filled in, for logs.
pub fn continue_in(span: &tracing::Span, parent: Option<TraceContext>) -> Option<TraceContext> {
    if let Some(parent) = &parent {
        // This fails when nothing is exported.
        span.set_parent(Context::new().with_remote_span_context(span_context(parent))).ok();
    }
    let own = span.context().span().span_context().clone();
    let own = own.is_valid().then(|| TraceContext {
        trace_id: own.trace_id().to_bytes(),
        span_id: own.span_id().to_bytes(),
        sampled: own.is_sampled(),
    });
    own.or(parent).inspect(|context| {
        span.record("trace_id", context.trace_id_hex());
    })
}

pub(crate) fn span_context(context: &TraceContext) -> SpanContext {
    SpanContext::new(
        TraceId::from_bytes(context.trace_id),
        SpanId::from_bytes(context.span_id),
        TraceFlags::default().with_sampled(context.sampled),
        true,
        TraceState::NONE,
    )
}
