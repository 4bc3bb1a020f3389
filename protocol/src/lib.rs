//! Messages between Berth's processes, with framing, TLS and tracing.
