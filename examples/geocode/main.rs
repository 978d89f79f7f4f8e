//! Gives each delivery its coordinates, from a geocoder that takes batches and bills each address.
//!
//! An address is bought once for each partition, whichever deliveries go there. Run it with the brokers' address, and
//! write `{"order":"o1","address":"Rua Augusta, 1500"}` to the topic `deliveries`.

mod mock;

use std::error::Error;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::{Deserialize, Serialize};
use umavez::codec::Json;
use umavez::{Batching, CallContext, CallError, Config, Guard, Topology, WhenOpen, termination};

#[derive(Clone, Serialize, Deserialize)]
struct Delivery {
    order: String,
    address: String,
}

/// Latitude and longitude. `None`, for an unknown address, is an answer too, and is not bought again.
type Place = Option<(f64, f64)>;

async fn geocode(
    client: Client<HttpConnector, String>,
    url: String,
    addresses: Vec<String>,
) -> Result<Vec<Place>, CallError> {
    let request = axum::http::Request::post(url).header("content-type", "application/json");
    let request = request.body(serde_json::json!(addresses).to_string()).map_err(CallError::unavailable)?;
    let broken = |is_unsent, error| if is_unsent { CallError::transient(error) } else { CallError::in_doubt(error) };
    let response = client.request(request).await.map_err(|error| broken(error.is_connect(), error))?;
    match response.status().as_u16() {
        200 => {}
        429 => return Err(CallError::Throttled(None)),
        400 => return Err(CallError::permanent("the geocoder refused the request")),
        status => return Err(CallError::transient(format_args!("the geocoder answered {status}"))),
    }
    let body = Limited::new(response.into_body(), 1 << 20).collect().await.map_err(CallError::in_doubt)?;
    serde_json::from_slice(&body.to_bytes()).map_err(|_| CallError::unusable("the answer is no list of places"))
}

fn topology(url: String) -> Topology {
    let guard = Guard {
        calls_per_second: Some(10.0),
        price: 0.005,
        cap_per_day: Some(50.0),
        expiry: Duration::from_secs(90 * 24 * 60 * 60),
        when_open: WhenOpen::Pause,
        ..Guard::default()
    };
    let batching = Batching { size: 100, linger: Duration::from_millis(50) };
    let (topology, client) = (Topology::new(), Client::builder(TokioExecutor::new()).build_http());
    let geocoder = topology.batch_external("geocoder", guard, batching, move |items: Vec<(Delivery, CallContext)>| {
        // The id is the plain address, so every spelling gets the same answer.
        let places =
            geocode(client.clone(), url.clone(), items.iter().map(|(_, call)| call.idempotency_key().into()).collect());
        async move { Ok(places.await?.into_iter().map(Ok).collect()) }
    });
    let plain_address = |it: &Delivery| it.address.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
    topology
        .stream("deliveries", Json::<Delivery>::new())
        .call(&geocoder, plain_address)
        .try_map(|(delivery, place): (_, Place)| place.map(|place| (delivery.order, place)).ok_or("no such address"))
        .to("deliveries.located", Json::new());
    topology
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let brokers = std::env::args().nth(1).ok_or("give the brokers' address, such as localhost:9092")?;
    let config = Config::new(brokers, "geocode", "geocode-state");
    Ok(topology(mock::serve().await?).start(config).await?.run_until(termination()).await?)
}

#[cfg(test)]
mod tests {
    use umavez::testing::{Reply, TestDriver};

    use super::*;

    fn job_with(addresses: impl IntoIterator<Item = String>) -> TestDriver {
        let mut job = TestDriver::new(topology(String::new()));
        job.reply_to_all(|address| Reply::answer(mock::place_of(address)));
        for (order, address) in addresses.into_iter().enumerate() {
            job.send("courier", serde_json::json!({ "order": order.to_string(), "address": address }).to_string());
        }
        job
    }

    #[test]
    fn an_address_is_bought_once_however_it_is_spelled_and_an_unknown_one_is_parked() {
        let mut job = job_with(["Rua Augusta, 1500", "nowhere", "RUA  AUGUSTA, 1500"].map(String::from));
        job.run_until_idle();
        job.lose_disk();
        job.replay(0);
        job.run_until_idle();
        assert_eq!(job.requests(), [["rua augusta, 1500", "nowhere"]]);
        assert_eq!((job.output().len(), job.dead_letters().len()), (4, 2));
    }

    #[test]
    fn deliveries_wait_for_the_next_day_once_the_budget_is_spent() {
        let mut job = job_with((0..10_050).map(|number| format!("Rua Augusta, {number}")));
        job.run_until_idle();
        assert_eq!((job.output().len(), job.requests().len()), (10_000, 100));
        job.advance(Duration::from_secs(24 * 60 * 60));
        assert_eq!((job.output().len(), job.status().externals[0].bill.weight.to_f64()), (10_050, 50.25));
    }

    #[tokio::test]
    async fn the_call_speaks_to_the_geocoder() -> Result<(), Box<dyn Error>> {
        let (client, addresses) = (Client::builder(TokioExecutor::new()).build_http(), ["Rua 7", "nowhere"]);
        let places = geocode(client, mock::serve().await?, addresses.map(String::from).into()).await?;
        assert_eq!(places, [Some((-23.4993, -46.6)), None]);
        Ok(())
    }
}
