//! `berth web`: a read-only page on loopback, which asks the cluster with the rights of whoever started it.
//!
//! Other users of the host can reach the port, so data needs a secret. A link's token is exchanged for it once. The
//! page keeps it in the tab's own storage and not in a cookie, which browsers would send to every port of the host.

mod overview;

use std::io::{self, Cursor, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::{Context, anyhow};
use berth_protocol::Client;
use clap::ValueEnum;
use serde_json::{Value, json};
use tiny_http::{Header, Method, Request, Response, Server};
use uuid::Uuid;

use crate::why::{self, Subject};

const PAGE: &str = include_str!("page.html");
const ASSETS: [(&str, &str, &str); 3] = [
    ("/page.css", "text/css", include_str!("page.css")),
    ("/page.js", "text/javascript", include_str!("page.js")),
    ("/chart.js", "text/javascript", include_str!("chart.js")),
];
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    frame-ancestors 'none'";

#[derive(clap::Args)]
#[command(after_help = "Each link works once, and the next is printed when it has been used.\n\n\
    Examples:\n  berth web\n  ssh -L 8080:127.0.0.1:8080 login-host berth web --port 8080")]
pub struct WebArgs {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Where a trace is shown; its id is appended
    #[arg(long, value_name = "URL", env = "BERTH_TRACE_URL", default_value = "http://localhost:16686/trace/")]
    trace_url: String,
}

struct Site {
    origin: String,
    token: Mutex<Uuid>,
    secret: Uuid,
    trace_url: String,
}

pub fn run(args: WebArgs) -> anyhow::Result<()> {
    Client::from_env()?.status()?;
    let port = args.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(|| format!("cannot use port {port}"))?;
    let origin = format!("http://{}", listener.local_addr()?);
    let server = Server::from_listener(listener, None).map_err(|error| anyhow!(error))?;
    let token = Uuid::new_v4();
    let site = Site { origin, token: Mutex::new(token), secret: Uuid::new_v4(), trace_url: args.trace_url };
    site.announce(token)?;
    thread::scope(|scope| {
        for request in server.incoming_requests() {
            scope.spawn(|| {
                let response = site.answer(&request);
                // A browser that has gone needs no answer.
                let _ = request.respond(response);
            });
        }
    });
    Ok(())
}

impl Site {
    fn announce(&self, token: Uuid) -> io::Result<()> {
        writeln!(io::stdout(), "{}/?token={}", self.origin, token.simple())
    }

    fn answer(&self, request: &Request) -> Response<Cursor<Vec<u8>>> {
        let (path, query) = request.url().split_once('?').unwrap_or((request.url(), ""));
        let parameter = |name: &str| {
            let found = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name);
            found.map(|(_, value)| value.into_owned()).unwrap_or_default()
        };
        let as_json = |status, value: Value| response(status, "application/json", value.to_string());
        let refuse = |status, text: &str| as_json(status, json!({ "error": text }));
        if *request.method() != Method::Get {
            return refuse(405, "the page is read-only");
        }
        if let Some((_, kind, text)) = ASSETS.iter().find(|(name, ..)| *name == path) {
            return response(200, kind, text.to_string());
        }
        if path == "/" {
            // A tab that is reloaded has the secret already, so the empty page is all that it needs.
            return match self.redeem(&parameter("token")) {
                true => response(200, "text/html", PAGE.replace("%SECRET%", &self.secret.to_string())),
                false => response(403, "text/html", PAGE.replace("%SECRET%", "")),
            };
        }
        let shown = request.headers().iter().find(|header| header.field.equiv("Authorization"));
        if !shown.is_some_and(|header| is_same(header.value.as_str().trim_start_matches("Bearer "), self.secret)) {
            return refuse(403, "This link has been used. Open the newest one that `berth web` has printed.");
        }
        let data = Client::from_env().map_err(anyhow::Error::from).and_then(|mut client| match path {
            "/overview" => overview::fetch(&mut client, parameter("hours").parse().context("hours")?).map(Some),
            "/why" => self.why(&mut client, &parameter("subject"), parameter("name")).map(Some),
            _ => Ok(None),
        });
        match data {
            Ok(Some(value)) => as_json(200, value),
            Ok(None) => refuse(404, "there is no such page"),
            Err(error) => refuse(502, &format!("{error:#}")),
        }
    }

    fn redeem(&self, shown: &str) -> bool {
        let mut token = self.token.lock().unwrap_or_else(PoisonError::into_inner);
        let fits = is_same(shown, *token);
        if fits {
            *token = Uuid::new_v4();
            // The tabs that are open go on working when nobody reads the output any more.
            let _ = self.announce(*token);
        }
        fits
    }

    fn why(&self, client: &mut Client, subject: &str, name: String) -> anyhow::Result<Value> {
        let subject = Subject::from_str(subject, false).map_err(|error| anyhow!(error))?;
        let explanation = why::explain(client, subject, name)?;
        let mut value = why::as_json(&explanation);
        value["trace_url"] = explanation.trace_id.map(|id| format!("{}{id}", self.trace_url)).into();
        Ok(value)
    }
}

/// Compared as numbers, which takes the same time wherever they differ.
fn is_same(text: &str, secret: Uuid) -> bool {
    Uuid::try_parse(text).is_ok_and(|shown| shown.as_u128() == secret.as_u128())
}

fn response(status: u16, kind: &str, body: String) -> Response<Cursor<Vec<u8>>> {
    let headers = [
        ("Content-Type", &*format!("{kind}; charset=utf-8")),
        ("Content-Security-Policy", POLICY),
        ("X-Content-Type-Options", "nosniff"),
        ("Referrer-Policy", "no-referrer"),
        ("Cache-Control", "no-store"),
    ]
    .map(|(name, value)| Header::from_bytes(name, value));
    headers.into_iter().flatten().fold(Response::from_data(body).with_status_code(status), Response::with_header)
}
