//! `reads HOST:PORT FOLDER KEYS DEPTH WARMUP SECONDS` reads FOLDER/0, FOLDER/1 and so on over one
//! connection, DEPTH at a time, and prints the reads a second.

use std::collections::VecDeque;
use std::error::Error;
use std::time::Instant;

// On one thread, no reply has to wake another.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [hosts, folder, keys, depth, warmup, seconds] = &args[..] else {
        return Err("usage: reads HOST:PORT FOLDER KEYS DEPTH WARMUP SECONDS".into());
    };
    let client = zookeeper_client::Client::connect(hosts).await?;
    let paths: Vec<_> = (0..keys.parse::<usize>()?).map(|key| format!("{folder}/{key}")).collect();
    let mut reads = paths.iter().cycle().map(|path| client.get_data(path));
    let mut in_flight: VecDeque<_> = reads.by_ref().take(depth.parse()?).collect();
    let mut per_second = 0.0;
    for period in [warmup.parse::<f64>()?, seconds.parse()?] {
        let (began, mut count) = (Instant::now(), 0.0);
        while began.elapsed().as_secs_f64() < period {
            in_flight.pop_front().ok_or("nothing is in flight")?.await?;
            in_flight.extend(reads.next());
            count += 1.0;
        }
        per_second = count / began.elapsed().as_secs_f64();
    }
    println!("{per_second}");
    Ok(())
}
