//! A geocoder on loopback, which knows every address that ends in a number.

use axum::routing::post;
use axum::{Json, Router};

use super::Place;

pub(crate) fn place_of(address: &str) -> Place {
    let number: u32 = address.rsplit(' ').next()?.parse().ok()?;
    Some(((f64::from(number) - 235_000.0) / 10_000.0, -46.6))
}

/// Gives its URL.
pub(crate) async fn serve() -> std::io::Result<String> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/geocode", listener.local_addr()?);
    let geocode = async |Json(all): Json<Vec<String>>| Json(all.iter().map(|it| place_of(it)).collect::<Vec<_>>());
    tokio::spawn(axum::serve(listener, Router::new().route("/geocode", post(geocode))).into_future());
    Ok(url)
}
