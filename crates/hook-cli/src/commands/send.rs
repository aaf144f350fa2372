//! `hook send`

use std::{
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{HeaderName, HeaderValue, header::CONTENT_ENCODING};
use jiff::Timestamp;
use relay_core::payload::{form, media_type};
use secrecy::ExposeSecret;
use url::Url;

use super::input::{self, header};
use crate::{
    dev,
    settings::{Settings, read_text},
    terminal::printable,
};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The source to post to, such as github
    source: String,
    /// The body, or - for standard input [default: a sample]
    #[arg(long)]
    file: Option<PathBuf>,
    /// The event's name, for providers that send it in a header
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// A header to send, in place of the one that would be made
    #[arg(long, short = 'H', value_name = "NAME: VALUE", value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// What signs, if the source's secret is a public key: PEM, hex or base64
    #[arg(long, value_name = "FILE")]
    private_key: Option<PathBuf>,
    /// The gateway [default: a running `hook dev`, or else serve.listen]
    #[arg(long, value_parser = hook_deliver::parse_url)]
    url: Option<Url>,
}

pub async fn run(args: Args, mut settings: Settings) -> Result<()> {
    let own_secret = settings.source(&args.source)?.secrets.first().cloned();
    dev::join_running(&mut settings);
    let source = settings.source(&args.source)?;
    if let (Some(own), Some(devs), None) = (&own_secret, source.secrets.first(), &args.url)
        && own.expose_secret() != devs.expose_secret()
    {
        let variable = source.variable();
        eprintln!("warning: {variable} here is not the secret that the running `hook dev` has");
    }
    let secret = own_secret
        .as_ref()
        .or(source.secrets.first())
        .with_context(|| {
            format!(
                "{} has no secret; set {}, or start `hook dev`",
                source.name,
                source.variable()
            )
        })?;
    let path = format!("/webhook/{}", source.name);
    let url = match &args.url {
        Some(url) if url.path().contains("/webhook/") => url.to_string(),
        Some(base) => format!("{}{path}", base.as_str().trim_end_matches('/')),
        None if settings.serve.tls.is_some() => {
            bail!("serve.tls_cert is set, so give --url with a name that the certificate holds")
        }
        None => format!("http://{}{path}", reachable(settings.serve.listen)),
    };

    let now = Timestamp::now();
    let mut draft = source.handler.sample(now);
    draft
        .headers
        .extend(http::HeaderMap::from_iter(args.header));
    if let Some(file) = &args.file {
        draft.body = as_sent(input::read(file)?, &media_type(&draft.headers));
        draft.event = None;
    }
    draft.event = args.event.or(draft.event);
    let is_text = media_type(&draft.headers) != form::MULTIPART
        && !draft.headers.contains_key(CONTENT_ENCODING);
    if is_text && str::from_utf8(&draft.body).is_err() {
        eprintln!("warning: the file is not UTF-8, so the event's data will not have its text");
    }
    let mut target = Url::parse(&url)?;
    draft.url = settings
        .public_url
        .as_ref()
        .map_or(target.to_string(), |base| {
            format!(
                "{base}{}",
                &target[url::Position::BeforePath..url::Position::AfterQuery]
            )
        });
    draft.private_key = match &args.private_key {
        Some(file) => Some(read_text(file).map_err(|reason| anyhow!(reason))?),
        None => source
            .private_key
            .as_ref()
            .map(|key| key.expose_secret().to_owned()),
    };
    source
        .handler
        .sign(secret.expose_secret(), &mut draft, now)
        .map_err(|reason| anyhow!(reason))?;
    // Signing may have added to the query.
    target.set_query(draft.url.split_once('?').map(|(_, query)| query));

    let client = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(TIMEOUT);
    let request = client
        .user_agent("hook-send")
        .build()?
        .post(target)
        .headers(draft.headers)
        .body(draft.body);
    let response = request.send().await.map_err(|error| {
        let cause = anyhow!(error).root_cause().to_string();
        anyhow!("cannot reach {url}: {cause}. Is `hook dev` or `hook serve` running?")
    })?;
    let status = response.status();
    // Some providers require a reply with no body.
    let text = Some(response.text().await?).filter(|text| !text.is_empty());
    writeln!(
        io::stdout(),
        "{}",
        printable(text.unwrap_or(status.to_string()).trim())
    )?;
    ensure!(status.is_success(), "{url} answered {status}");
    Ok(())
}

/// A form escapes its whitespace, so any around it is an editor's, and would end up in a field.
fn as_sent(body: Vec<u8>, media_type: &str) -> Vec<u8> {
    match str::from_utf8(&body) {
        Ok(text) if media_type == form::URL_ENCODED => {
            text.trim_start_matches('\u{feff}').trim_ascii().into()
        }
        _ => body,
    }
}

/// Where a listener on `address` can be called.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    address
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_form_loses_what_an_editor_adds() {
        let saved = "\u{feff}a=1&b=2 \r\n\n".as_bytes();
        assert_eq!(as_sent(saved.into(), form::URL_ENCODED), b"a=1&b=2");
        assert_eq!(as_sent(saved.into(), "application/json"), saved);
    }
}
