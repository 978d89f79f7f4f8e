//! The jobs with no call that `benches/run` times beside the `count` example, whose variables they read.

use std::env::var;
use std::time::Duration;

use umavez::codec::{Binary, Ignored, Json, Nullable, Text};
use umavez::{Config, Topology, Window, termination};

const SIZE: Duration = Duration::from_secs(10);
const GRACE: Duration = Duration::from_secs(1);

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Purchase {
    event_id: String,
    card_id: String,
}

fn build(job: &str, input: &str, output: &str) -> Option<Topology> {
    let (topology, table) = (Topology::new(), format!("{input}-table"));
    let (keys, values) = (|| topology.stream(input, Ignored), || topology.stream(input, Binary));
    let purchases = || topology.stream(input, Json::<Purchase>::new());
    let text = |(window, count): (Window, u64)| format!("{}={count}", window.start);
    let hopping = |overlap| keys().hopping(SIZE, SIZE / overlap).grace(GRACE).count("counts").finals();
    let concatenate = |(value, row): (Vec<u8>, Vec<u8>)| [value, row].concat();
    match job {
        "ids" => purchases().dedup_by(|it| it.event_id.clone()).map(|it| it.event_id).to(output, Text),
        "updates" => keys().tumbling(SIZE).grace(GRACE).count("counts").updates().map(text).to(output, Text),
        "finals" => keys().tumbling(SIZE).grace(GRACE).count("counts").finals().map(text).to(output, Text),
        "hopping" => hopping(5).map(text).to(output, Text),
        "overlaps" => hopping(1250).map(text).to(output, Text),
        "sessions" => keys().sessions(SIZE).grace(GRACE).count("counts").finals().map(text).to(output, Text),
        "trailing" => keys().trailing(SIZE).grace(GRACE).count("counts").map(|((), count)| count).to(output, Text),
        "join" => values().join(&topology.table(table, Binary)).map(concatenate).to(output, Binary),
        "global-join" => {
            let rows = topology.global_table(table, Binary);
            purchases().join_global(&rows, |it| Some(it.card_id.clone())).map(|(_, row)| row).to(output, Binary);
        }
        "table-join" => {
            let joined = keys().count("counts").join(&topology.table(table, Text));
            joined.map(|(count, row)| format!("{row}={count}")).to_stream().to(output, Nullable(Text));
        }
        "stream-join" => {
            let (left, right) = values().branch(|value| value.len() % 2 == 0);
            left.join_within(right, SIZE).grace(GRACE).inner("pairs").map(concatenate).to(output, Binary);
        }
        _ => return None,
    }
    Some(topology)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let setting = |name| var(name).map_err(|_| format!("set {name}"));
    let job = std::env::args().nth(1).unwrap_or_default();
    let topology = build(&job, &setting("COUNT_INPUT_TOPIC")?, &setting("COUNT_OUTPUT_TOPIC")?).ok_or("no such job")?;
    let config = Config::new(setting("COUNT_BROKERS")?, setting("COUNT_APPLICATION_ID")?, setting("COUNT_STATE_DIR")?);
    Ok(topology.start(config).await?.run_until(termination()).await?)
}
