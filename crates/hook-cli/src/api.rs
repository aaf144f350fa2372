//! The client of the admin API.

use std::{fmt, time::Duration};

use anyhow::{Context, Result, bail};
use hook_admin::model::{AdminState, Page, Problem};
use http::{Method, StatusCode, header::CONTENT_TYPE};
use reqwest::{Client, RequestBuilder, Response, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};
use url::Url;

use crate::{
    commands::send::reachable,
    dev,
    settings::{ADMIN_TOKEN, Mistakes, Settings},
    terminal::printable,
};

mod way;

pub use way::{Choice, wait};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Planning a replay reads whole topics.
const READ_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_PAGE: usize = 500;

#[derive(clap::Args)]
pub struct Flags {
    /// The admin to ask, with the token in HOOK_ADMIN__TOKEN or HOOK_ADMIN__READ_TOKEN
    #[arg(long, global = true, value_name = "URL")]
    admin_url: Option<Url>,
}

impl Flags {
    fn join_dev(&self, settings: &mut Settings) {
        // The token of `hook dev` must not be sent anywhere else.
        if self.admin_url.is_none() {
            dev::join_running(settings);
        }
    }
}

fn warn_if_behind(state: &AdminState) {
    if !state.kafka_reachable {
        eprintln!("warning: the admin cannot reach Kafka, so results may be old");
    } else if state.index.catching_up {
        let left = state.index.behind;
        eprintln!(
            "warning: the index is being built, with {left} records to go, so results are partial"
        );
    }
}

/// An answer other than success.
#[derive(Debug)]
pub struct Refusal(StatusCode, String);

impl Refusal {
    pub fn not_found(message: &str) -> Self {
        Self(StatusCode::NOT_FOUND, message.to_owned())
    }

    pub fn exit_code(&self) -> u8 {
        match self.0 {
            StatusCode::BAD_REQUEST => crate::USAGE,
            StatusCode::NOT_FOUND | StatusCode::GONE => crate::NOT_FOUND,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => 4,
            _ => 1,
        }
    }
}

/// So that a command ends the same way without an admin.
impl From<hook_admin::Error> for Refusal {
    fn from(error: hook_admin::Error) -> Self {
        Self(error.classify().0, error.to_string())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&printable(&self.1))
    }
}

impl std::error::Error for Refusal {}

pub struct Api {
    client: Client,
    base: Url,
    token: SecretString,
}

impl Api {
    /// Warns if its answers will be partial or old.
    pub async fn find(flags: &Flags, mut settings: Settings) -> Result<Self> {
        flags.join_dev(&mut settings);
        let api = Self::new(flags, &settings)?;
        warn_if_behind(&api.state().await?);
        Ok(api)
    }

    fn new(flags: &Flags, settings: &Settings) -> Result<Self> {
        let admin = &settings.admin;
        let mut client = Client::builder().redirect(redirect::Policy::none());
        let base: Url = match (&flags.admin_url, &admin.url) {
            (Some(url), _) => url.clone(),
            (None, Some(url)) => url.parse()?,
            (None, None) if admin.tls.is_some() => {
                bail!(
                    "admin.tls_cert is set, so give --admin-url with a name that the certificate holds"
                )
            }
            (None, None) => {
                client = client.no_proxy();
                format!("http://{}", reachable(admin.listen)).parse()?
            }
        };
        let mistake = |text: String| Mistakes(vec![text]);
        if !matches!(base.scheme(), "http" | "https") {
            return Err(
                mistake("--admin-url must start with http:// or https://".to_owned()).into(),
            );
        }
        let token = admin.base.token.clone().or(admin.base.read_token.clone());
        Ok(Self {
            token: token
                .ok_or_else(|| mistake(format!("set {ADMIN_TOKEN}, or start `hook dev`")))?,
            client: client
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(READ_TIMEOUT)
                .build()?,
            base,
        })
    }

    pub async fn state(&self) -> Result<AdminState> {
        self.get(&["status"], &()).await
    }

    fn request(
        &self,
        method: Method,
        path: &[&str],
        query: &impl Serialize,
    ) -> Result<RequestBuilder> {
        let mut url = self.base.clone();
        let mut segments = url.path_segments_mut().expect("an HTTP URL has a path");
        segments.pop_if_empty().extend(["api", "v1"]).extend(path);
        drop(segments);
        url.set_query(Some(&serde_urlencoded::to_string(query)?));
        Ok(self
            .client
            .request(method, url)
            .bearer_auth(self.token.expose_secret()))
    }

    async fn answer(&self, request: RequestBuilder) -> Result<Response> {
        let origin = self.base.origin().ascii_serialization();
        let response = request.send().await.map_err(reqwest::Error::without_url);
        let response = response.with_context(|| {
            format!("cannot reach the admin at {origin}; is `hook admin` running?")
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let (status, message) = match serde_json::from_slice::<Problem>(&response.bytes().await?) {
            Ok(_) if status == StatusCode::UNAUTHORIZED => (
                status,
                format!("{origin} does not accept this {ADMIN_TOKEN}"),
            ),
            Ok(problem) => (status, problem.message),
            Err(_) => bail!("{origin} answered {status}, but not as hook's admin would"),
        };
        Err(Refusal(status, message).into())
    }

    /// The reply, with its body unread.
    pub async fn open(
        &self,
        method: Method,
        path: &[&str],
        query: &impl Serialize,
    ) -> Result<Response> {
        self.answer(self.request(method, path, query)?).await
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
    ) -> Result<T> {
        decode(self.open(Method::GET, path, query).await?).await
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T> {
        self.send_with(method, path, &(), body).await
    }

    pub async fn send_with<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &impl Serialize,
        body: &impl Serialize,
    ) -> Result<T> {
        let request = self
            .request(method, path, query)?
            .header(CONTENT_TYPE, "application/json");
        decode(self.answer(request.body(serde_json::to_vec(body)?)).await?).await
    }

    /// The newest `count` items, oldest first. `query` is given each page's cursor and limit.
    pub async fn latest<T: DeserializeOwned, Q: Serialize>(
        &self,
        list: &str,
        count: usize,
        query: impl Fn(Option<String>, Option<usize>) -> Q,
    ) -> Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), None);
        while items.len() < count {
            let limit = MAX_PAGE.min(count - items.len());
            let page: Page<T> = self.get(&[list], &query(cursor, Some(limit))).await?;
            items.extend(page.items);
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        items.reverse();
        Ok(items)
    }
}

async fn decode<T: DeserializeOwned>(response: Response) -> Result<T> {
    serde_json::from_slice(&response.bytes().await?).context("cannot understand the admin's answer")
}
