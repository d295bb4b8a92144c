//! What is at each path: the page, the probes, the metrics and the commands.

use std::sync::atomic::AtomicBool;

use super::{Refusal, Request, Response, Site, Status, guard};
use crate::server::admin::facts::Inspector;
use crate::server::admin::{commands, exposition};

const HTML: &str = "text/html; charset=utf-8";

/// `is_kept` is set once the caller proves to be an operator.
pub fn respond(inspector: &Inspector, site: Site, request: &mut Request, is_kept: &AtomicBool) -> Response {
    route(inspector, site, request, is_kept).unwrap_or_else(Response::from)
}

fn route(
    inspector: &Inspector,
    site: Site,
    request: &mut Request,
    is_kept: &AtomicBool,
) -> Result<Response, Refusal> {
    let (path, prefix) =
        (request.path.trim_end_matches('/').to_owned(), &inspector.shared.config.admin.command_url);
    let command =
        path.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('/')).filter(|_| site == Site::Admin);
    guard::check_origin(request)?;
    // Probes and scrapers come by any name, and the probes tell a stranger nothing.
    let is_probe = matches!(&*path, "/live" | "/ready") || command == Some("ruok");
    if !is_probe && (site == Site::Admin || guard::may_be_browser(request)) {
        guard::check_host(inspector, request)?;
    }
    if !matches!(&*request.method, "GET" | "HEAD") && (request.method != "POST" || command.is_none()) {
        return Err(Status::WRONG_METHOD.because("use GET, or POST for a command"));
    }
    if let Some(name) = command {
        return Ok(commands::run(inspector, name, request, is_kept));
    }
    let probe = |health: Result<&str, String>| {
        health.map(Response::text).map_err(|it| Status::UNAVAILABLE.because(it))
    };
    Ok(match (site, &*path) {
        (_, "/live") => probe(inspector.liveness())?,
        (_, "/ready") => probe(inspector.readiness())?,
        (_, "/metrics") => {
            let mut text = String::new();
            exposition::prometheus(inspector.measures_with_process(), &mut text)?;
            Response::new("text/plain; version=0.0.4; charset=utf-8", text)
        }
        (Site::Admin, "") => {
            Response::new(HTML, include_str!("../page/index.html").replace("COMMAND_URL", prefix))
        }
        (Site::Admin, "/page.js") => {
            Response::new("text/javascript; charset=utf-8", include_str!("../page/page.js"))
        }
        (Site::Admin, "/page.css") => {
            Response::new("text/css; charset=utf-8", include_str!("../page/page.css"))
        }
        (Site::Admin, path) if path == prefix => {
            let links =
                commands::names().map(|name| format!("<a href=\"{prefix}/{name}\">{name}</a><br/>\n"));
            Response::new(HTML, links.collect::<String>())
        }
        _ => return Err(Status::NOT_FOUND.because("there is nothing at this path")),
    })
}
