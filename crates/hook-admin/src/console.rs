//! Serves the console's files, which hold no data and so need no token.

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, Uri, header};

/// Trusted Types with no policy make every string that would be parsed as markup an error.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../console/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "index.html" "icon.svg" "theme.css" "layout.css" "widgets.css" "figures.css"
    "main.js" "api.js" "chart.js" "dialog.js" "dom.js" "format.js" "icons.js" "json.js" "paged.js" "route.js"
    "widgets.js"
    "views/catalog.js" "views/dead-letters.js" "views/endpoint-form.js" "views/endpoints.js" "views/event.js"
    "views/events.js" "views/overview.js" "views/rejections.js" "views/replay-dialog.js" "views/replays.js"
    "views/sign-in.js" "views/sources.js" "views/timeline.js"
];

pub(crate) async fn serve(uri: Uri) -> Response {
    let wanted = match uri.path().trim_start_matches('/') {
        "" => "index.html",
        name => name,
    };
    let Some((name, text)) = FILES.iter().find(|(name, _)| *name == wanted) else {
        return (
            StatusCode::NOT_FOUND,
            "the console is at /, and the API under /api/v1\n",
        )
            .into_response();
    };
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    ([(header::CONTENT_TYPE, content_type)], *text).into_response()
}

/// For every reply, since the API's hold strangers' text too.
pub(crate) async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}
