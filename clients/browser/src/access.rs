//! Who is let in. Whoever is can run commands as the user.

use anyhow::{Context, Result};
use dshd_protocol::new_id;
use hyper::{
    Request, Uri,
    header::{AUTHORIZATION, HOST, ORIGIN},
    http::uri::Authority,
};
use subtle::ConstantTimeEq;

const LOOPBACK: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

pub struct Access {
    /// New at each start, since an open page offers it to whichever program has the port next.
    token: String,
    /// Where browsers are sent.
    origin: String,
    /// The names by which this server may be asked for, on any port, since a tunnel can change that.
    names: Vec<String>,
}

impl Access {
    pub fn new(host: &str, port: u16, public: Option<Uri>) -> Result<Self> {
        let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
        let url = public.map_or_else(|| format!("http://{host}:{port}").parse(), Ok)?;
        let (origin, name) =
            origin(&url).zip(url.host()).context("--public-url is like https://dsh.example.org, with no path")?;
        let names = LOOPBACK.into_iter().chain([&host, name]).map(String::from).collect();
        Ok(Self { token: [new_id(), new_id()].concat().replace('-', ""), origin, names })
    }

    pub fn url(&self) -> String {
        format!("{}/?token={}", self.origin, self.token)
    }

    /// Refuses another site's page, also one that has pointed its own name at this address.
    pub fn check<B>(&self, request: &Request<B>) -> Result<(), &'static str> {
        let headers = request.headers();
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = host.filter(|host| self.names.iter().any(|name| name.eq_ignore_ascii_case(host.host())));
        let host = host.ok_or("This server does not go by that name. See --public-url in `dsh web --help`.")?;
        let is_ours = |origin| origin == &self.origin || origin == &format!("http://{host}");
        headers.get_all(ORIGIN).iter().all(is_ours).ok_or("Pages of other sites are not served.")
    }

    /// There is no cookie, which every other port of this host would be sent too.
    pub fn has_token<B>(&self, request: &Request<B>) -> bool {
        let bearer = || request.headers().get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ");
        let query = || request.uri().query()?.split('&').find_map(|pair| pair.strip_prefix("token="));
        bearer().or_else(query).is_some_and(|given| given.as_bytes().ct_eq(self.token.as_bytes()).into())
    }
}

/// As a browser spells it.
fn origin(url: &Uri) -> Option<String> {
    let (scheme, host) = (url.scheme_str()?, url.host().filter(|_| url.path() == "/")?.to_ascii_lowercase());
    match (scheme, url.port_u16()) {
        ("http", None | Some(80)) | ("https", None | Some(443)) => Some(format!("{scheme}://{host}")),
        ("http" | "https", Some(port)) => Some(format!("{scheme}://{host}:{port}")),
        _ => None,
    }
}
