//! `hook health`, for an image that has no curl.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};

use super::send::reachable;
use crate::{roles::Role, settings::Settings};

const TIMEOUT: Duration = Duration::from_secs(3);

pub async fn run(settings: &Settings) -> Result<()> {
    let url = format!(
        "http://{}/readyz",
        reachable(Role::Serve.ops_address(settings))
    );
    let client = reqwest::Client::builder()
        .no_proxy()
        .timeout(TIMEOUT)
        .build()?;
    let response = client.get(&url).send().await.map_err(|error| {
        anyhow!(
            "cannot reach {url} (ops_listen): {}",
            anyhow!(error).root_cause()
        )
    })?;
    let status = response.status();
    write!(io::stdout(), "{}", response.text().await?)?;
    ensure!(status.is_success(), "not ready");
    Ok(())
}
