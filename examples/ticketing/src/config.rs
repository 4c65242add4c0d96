//! What the environment sets.

use std::env;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use uuid::Uuid;

pub struct Config {
    pub port: u16,
    pub redis_url: Option<String>,
    pub tenants: Vec<String>,
    /// What the staff and the payment provider send as their bearer token.
    pub staff_key: String,
    /// How long an unpaid order keeps its seats.
    pub hold: Duration,
    /// How long a job may take before another instance takes it over.
    pub takeover: Duration,
    pub requests_per_minute: u32,
}

impl Config {
    pub fn from_env() -> Result<Self> {
        Ok(Self {
            port: number("PORT", 3000)?,
            redis_url: env::var("REDIS_URL").ok(),
            tenants: tenants()?,
            staff_key: staff_key(),
            hold: Duration::from_secs(number("HOLD_SECONDS", 600)?),
            takeover: Duration::from_secs(number("TAKEOVER_SECONDS", 30)?),
            requests_per_minute: number("REQUESTS_PER_MINUTE", 100)?,
        })
    }
}

fn number<N: FromStr>(name: &str, default: N) -> Result<N> {
    let Ok(text) = env::var(name) else { return Ok(default) };
    text.parse().map_err(|_| anyhow!("{name} must be a whole number, not `{text}`"))
}

fn tenants() -> Result<Vec<String>> {
    let list = env::var("TENANTS").unwrap_or_else(|_| "acme,zenith".into());
    let mut tenants: Vec<String> = list.split(',').map(String::from).collect();
    tenants.sort();
    tenants.dedup();
    let fits_a_path = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric());
    ensure!(
        tenants.iter().all(|name| !name.is_empty() && fits_a_path(name)),
        "TENANTS must be names of letters and digits, with commas between"
    );
    Ok(tenants)
}

fn staff_key() -> String {
    env::var("STAFF_KEY").ok().filter(|key| !key.is_empty()).unwrap_or_else(|| {
        let key = Uuid::new_v4().to_string();
        println!("STAFF_KEY is not set, so for this run it is {key}");
        key
    })
}
