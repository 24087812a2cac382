//! Where a route leads for one session, and with which key.

use std::{fmt, path::Path};

use dshd_protocol::{Env, events::Failure};
use dshd_seams::{
    credentials::{Credential, ExposeSecret},
    http::{HeaderMap, HeaderName, HeaderValue, Url, header},
};

use super::{BASE_URL, OPENAI, Route};
use crate::{default_model::missing_key, wire::Api};

const MAX_MESSAGE_BYTES: usize = 1000;
/// Shorter keys are stand-ins for servers that check none, and would match ordinary words.
const MIN_SECRET_BYTES: usize = 8;

pub struct Endpoint<'a> {
    route: &'a Route,
    pub api: Api,
    pub url: Url,
    pub key: Option<Credential>,
}

impl<'a> Endpoint<'a> {
    pub async fn new(route: &'a Route, env: &Env, workspace: &Path) -> Result<Self, Failure> {
        let (mut endpoint, needs_key) = Self::keyless(route, env)?;
        if let Some(name) = route.key_variable() {
            endpoint.key = route.credentials.find(env, workspace, &[name]).await?;
        }
        if endpoint.key.is_none() && needs_key {
            return Err(missing_key(route.key_variable().as_slice()));
        }
        Ok(endpoint)
    }

    /// Also says whether it cannot do without a key.
    pub fn keyless(route: &'a Route, env: &Env) -> Result<(Self, bool), Failure> {
        let Route { vendor, config, .. } = route;
        let variable = |name| env.get(name).map(|url| (name, url));
        let moved = variable(BASE_URL)
            .or(config.base_url.as_deref().map(|url| ("baseURL", url)))
            .or_else(|| variable(vendor.as_ref()?.url_variable));
        let (origin, base) = moved.unwrap_or(("baseURL", vendor.map_or("", |vendor| vendor.url)));
        let url =
            Url::parse(base.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
                Failure::new("INVALID_CONFIG", format!("{origin} is not a URL; it must start with http:// or https://"))
            })?;

        let official = vendor.is_some_and(|vendor| vendor.is_at(&url));
        let needs_key = official || config.api_key_env.is_some() && origin != BASE_URL;

        let usual = match vendor {
            Some(_) if !route.is(&OPENAI) => Api::Messages,
            Some(_) if official => Api::Responses,
            _ => Api::Chat,
        };
        let named = Api::ALL.into_iter().find(|api| url.path().trim_end_matches('/').ends_with(api.path()));
        let api = config.api.or(named).unwrap_or(usual);
        Ok((Self { route, api, url: complete(url, api), key: None }, needs_key))
    }

    pub fn is_openai(&self) -> bool {
        self.url.host_str().is_some_and(|host| host == "api.openai.com" || host.ends_with(".openai.azure.com"))
    }

    pub fn headers(&self) -> Result<HeaderMap, Failure> {
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(header::ACCEPT, HeaderValue::from_static("text/event-stream"));
        if self.api == Api::Messages {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        if let Some(Credential { name, secret, source }) = &self.key {
            let (header, scheme) =
                if self.api == Api::Messages { ("x-api-key", "") } else { ("authorization", "Bearer ") };
            let value = sensitive(&format!("{scheme}{}", secret.expose_secret())).ok_or_else(|| {
                let message = format!("{name} from {source} holds a character that no key has; copy the key again");
                Failure::new("INVALID_CREDENTIAL", message)
            })?;
            headers.insert(header, value);
        }
        for (name, value) in &self.route.config.headers {
            let (name, value) = HeaderName::try_from(name).ok().zip(sensitive(value)).ok_or_else(|| {
                Failure::new("INVALID_CONFIG", format!("the header {name:?} has a name or value that HTTP forbids"))
            })?;
            headers.insert(name, value);
        }
        Ok(headers)
    }

    /// Makes a failure fit to log and to show: on one short line, without secrets, and with the way out.
    pub fn explain(&self, mut failure: Failure) -> Failure {
        let headers = self.route.config.headers.values().filter_map(|value| value.split(' ').next_back());
        let query = self.url.query().into_iter().flat_map(|query| query.split('&'));
        let secrets = (self.key.iter().map(|key| key.secret.expose_secret()))
            .chain(headers)
            .chain(self.url.password())
            .chain(query.filter_map(|pair| Some(pair.split_once('=')?.1)));
        for secret in secrets.filter(|secret| secret.len() >= MIN_SECRET_BYTES) {
            let encoded: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            for spelling in [secret, &encoded, &secret.replace('/', "\\/")] {
                failure.message = failure.message.replace(spelling, "[hidden]");
            }
        }
        let words =
            failure.message.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let mut message = words.take(MAX_MESSAGE_BYTES).collect::<Vec<_>>().join(" ");
        if message.len() > MAX_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
            message.push('…');
        }
        match (failure.code.as_str(), &self.key, self.route.key_variable()) {
            ("AUTH", Some(key), _) => message += &format!(" (the key is {} from {})", key.name, key.source),
            ("AUTH", None, Some(name)) => {
                failure.code = "MISSING_CREDENTIAL".into();
                message = format!("no API key: {self} wants one, so set {name} in the environment ({message})");
            }
            _ => {}
        }
        Failure { message, ..failure }
    }
}

/// The URL without its user, password and query.
impl fmt::Display for Endpoint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }
}

/// Adds what the base URL lacks of the API's path. By custom a base URL includes `/v1`, except for Messages.
fn complete(mut url: Url, api: Api) -> Url {
    let base = url.path().trim_end_matches('/');
    let path = match base.strip_suffix(api.path()) {
        Some(_) => base.into(),
        None if api == Api::Messages && !base.ends_with("/v1") => format!("{base}/v1{}", api.path()),
        None => format!("{base}{}", api.path()),
    };
    url.set_path(&path);
    url
}

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok().filter(|_| text.is_ascii())?;
    value.set_sensitive(true);
    Some(value)
}
