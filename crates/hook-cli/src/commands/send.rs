//! `hook send`

use std::{
    fs,
    io::{self, Read, Write},
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hook_serve::Draft;
use http::{HeaderName, HeaderValue};
use jiff::Timestamp;
use secrecy::ExposeSecret;
use url::Url;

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
    #[arg(long)]
    url: Option<Url>,
}

pub(super) fn header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("expected NAME: VALUE")?;
    Ok((name.trim().parse()?, value.trim().parse()?))
}

pub async fn run(args: Args, mut settings: Settings) -> Result<()> {
    dev::join_running(&mut settings);
    let source = settings.source(&args.source)?;
    let secret = source.secrets.first().with_context(|| {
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
    if let Some(file) = &args.file {
        draft = Draft {
            body: read_input(file)?,
            event: None,
            ..draft
        };
    }
    draft.event = args.event.or(draft.event);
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
    draft
        .headers
        .extend(http::HeaderMap::from_iter(args.header));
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

/// Where a listener on `address` can be called.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    address
}

/// The bytes as they are, unless they are UTF-16, which PowerShell writes and no provider sends.
pub(super) fn read_input(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file == Path::new("-") {
        io::stdin().read_to_end(&mut bytes)?;
    } else {
        bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?
    }
    Ok(match encoding_rs::Encoding::for_bom(&bytes) {
        Some((encoding, _)) if encoding != encoding_rs::UTF_8 => {
            encoding.decode(&bytes).0.into_owned().into_bytes()
        }
        _ => bytes,
    })
}
