"""Takes OTLP as JSON and passes it on as Zipkin's JSON, because conda-forge's Jaeger is older than OTLP."""

import json
import threading
import urllib.request
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

OTLP_STATUS_ERROR = 2


def tags(attributes: list[dict[str, Any]]) -> dict[str, str]:
    return {item["key"]: str(next(iter(item["value"].values()))) for item in attributes}


def zipkin_spans(export: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for resource in export["resourceSpans"]:
        origin = tags(resource["resource"]["attributes"])
        for span in (span for scope in resource["scopeSpans"] for span in scope["spans"]):
            start, end = (int(span[key]) // 1000 for key in ("startTimeUnixNano", "endTimeUnixNano"))
            failed = (span.get("status") or {}).get("code") == OTLP_STATUS_ERROR
            yield {
                "traceId": span["traceId"],
                "id": span["spanId"],
                "parentId": span.get("parentSpanId") or None,
                "name": span["name"],
                "timestamp": start,
                "duration": max(end - start, 1),
                "localEndpoint": {"serviceName": origin["service.name"]},
                "tags": tags(span.get("attributes", []))
                | {"instance": origin["service.instance.id"]}
                | ({"error": "true"} if failed else {}),
            }


def start(zipkin_url: str) -> str:
    """Returns the OTLP endpoint."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            export = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps(list(zipkin_spans(export))).encode()
            request = urllib.request.Request(zipkin_url, body, {"Content-Type": "application/json"})
            urllib.request.urlopen(request, timeout=30).close()
            self.send_response(200)
            self.end_headers()

        def log_message(self, format: str, *args: Any) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
