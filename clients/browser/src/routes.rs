//! The answer to each HTTP request.

use std::sync::Arc;

use dshd_client::remote::Remote;
use dshd_protocol::{Env, VERSION};
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::*,
    http::{Result, response::Builder},
};
use serde_json::{Map, Value, json};
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use crate::{
    access::Access,
    bridge,
    page::{INDEX, Page, media_type},
};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

type Answer = Result<Response<Full<Bytes>>>;

pub struct Site {
    pub access: Access,
    pub page: Page,
    pub env: Env,
    /// The params of `initialize`.
    pub hello: Map<String, Value>,
}

impl Site {
    pub fn answer(self: &Arc<Self>, request: Request<Incoming>) -> Answer {
        if let Err(why) = self.access.check(&request) {
            return refuse(StatusCode::FORBIDDEN, why);
        }
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return refuse(StatusCode::METHOD_NOT_ALLOWED, "The protocol is served over WebSocket.");
        }
        let (path, has_token) = (request.uri().path(), self.access.has_token(&request));
        if request.headers().contains_key(UPGRADE) || path == "/about" {
            return match path {
                _ if !has_token => refuse(StatusCode::UNAUTHORIZED, "Use the URL that `dsh web` printed."),
                "/about" => self.about(),
                _ => self.upgrade(request),
            };
        }
        if let Some(name) = path.strip_prefix("/assets/") {
            return self.asset(name);
        }
        // A reload brings no token. The page holds no data, and goes on with the token it has kept or says it has none.
        let status = if has_token { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
        head(status, "text/html; charset=utf-8", "no-store").body(self.page.file(INDEX).unwrap_or_default().into())
    }

    fn asset(&self, name: &str) -> Answer {
        let Some(bytes) = self.page.file(&format!("{name}.gz")) else {
            return refuse(StatusCode::NOT_FOUND, "There is no such file.");
        };
        let head = head(StatusCode::OK, media_type(name), "max-age=31536000, immutable");
        head.header(CONTENT_ENCODING, "gzip").body(bytes.into())
    }

    fn about(&self) -> Answer {
        // This machine's paths mean nothing to the daemon of another.
        let is_here = Remote::of(&self.env).is_none();
        let (cwd, home) = (self.hello.get("cwd").filter(|_| is_here), self.env.get("HOME").filter(|_| is_here));
        let about = json!({"version": VERSION, "profile": self.hello.get("profile"), "cwd": cwd, "home": home});
        head(StatusCode::OK, "application/json", "no-store").body(about.to_string().into())
    }

    fn upgrade(self: &Arc<Self>, request: Request<Incoming>) -> Answer {
        let accepted = create_response_with_body(&request, Full::default);
        let Ok(accepted) = accepted else { return refuse(StatusCode::BAD_REQUEST, "That is no WebSocket handshake.") };
        tokio::spawn(bridge::run(hyper::upgrade::on(request), self.clone()));
        Ok(accepted)
    }
}

fn head(status: StatusCode, media_type: &str, caching: &str) -> Builder {
    let head = Response::builder().status(status).header(CONTENT_TYPE, media_type).header(CACHE_CONTROL, caching);
    let head = if status == StatusCode::UNAUTHORIZED { head.header(WWW_AUTHENTICATE, "Bearer") } else { head };
    head.header(CONTENT_SECURITY_POLICY, POLICY)
        .header(REFERRER_POLICY, "no-referrer")
        .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header("cross-origin-opener-policy", "same-origin")
        .header("cross-origin-resource-policy", "same-origin")
}

fn refuse(status: StatusCode, why: &str) -> Answer {
    head(status, "text/plain; charset=utf-8", "no-store").body(format!("{why}\n").into())
}
