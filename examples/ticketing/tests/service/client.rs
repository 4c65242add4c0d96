//! A client of one tenant on one instance.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::{HeaderMap, Request};

use crate::instance::PATIENCE;

pub const STAFF_KEY: &str = "the staff key";
/// Of one seat, in cents.
pub const PRICE: u64 = 250;

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    url: String,
    /// Where to go if the instance dies. Requests are then repeated there.
    fallback: Option<String>,
    tenant: String,
    headers: Vec<(&'static str, String)>,
    /// The id of the customer, once it has signed up.
    pub customer: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
    headers: HeaderMap,
}

impl Client {
    pub fn new(url: &str, tenant: &str) -> Self {
        let config = Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(PATIENCE)).build().into();
        let (url, tenant) = (url.to_owned(), tenant.to_owned());
        Self { agent, url, fallback: None, tenant, headers: Vec::new(), customer: String::new() }
    }

    pub fn or_else_at(self, url: &str) -> Self {
        Self { fallback: Some(url.to_owned()), ..self }
    }

    pub fn with(&self, header: &'static str, value: &str) -> Self {
        let mut copy = self.clone();
        copy.headers.retain(|(name, _)| *name != header);
        copy.headers.push((header, value.to_owned()));
        copy
    }

    pub fn bearing(&self, token: &str) -> Self {
        self.with("authorization", &format!("Bearer {token}"))
    }

    pub fn staff(&self) -> Self {
        self.bearing(STAFF_KEY)
    }

    /// Sends `request`, which is a method and a path.
    pub fn send(&self, request: &str, body: Value) -> Reply {
        let (method, path) = request.split_once(' ').unwrap();
        let send_to = |url: &String| {
            let request =
                Request::builder().method(method).uri(format!("{url}/{}{path}", self.tenant));
            let request = self.headers.iter().fold(request, |it, (k, v)| it.header(*k, v));
            let mut response = if body.is_null() {
                self.agent.run(request.body(()).unwrap())
            } else {
                let request = request.header("content-type", "application/json");
                self.agent.run(request.body(body.to_string()).unwrap())
            }?;
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            Ok::<_, ureq::Error>(Reply {
                status,
                headers,
                body: response.body_mut().read_to_string()?,
            })
        };
        send_to(&self.url)
            .or_else(|error| self.fallback.as_ref().map_or(Err(error), send_to))
            .unwrap()
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send(&format!("GET {path}"), Value::Null)
    }

    /// The client of a new customer, unless the address is taken.
    pub fn sign_up(&self, email: &str) -> Option<Self> {
        let reply = self.send("POST /customers", json!({ "email": email }));
        let fields = (reply.status != 409).then(|| reply.json(201))?;
        let customer = text(&fields["customer"]).to_owned();
        Some(Self { customer, ..self.bearing(text(&fields["token"])) })
    }

    pub fn open_show(&self, id: &str, seats: u64) -> Reply {
        let show = json!({ "id": id, "title": "Carmen", "price": PRICE, "seats_left": seats });
        self.staff().send("POST /shows", show)
    }

    pub fn seats_left(&self, show: &str) -> u64 {
        number(&self.get(&format!("/shows/{show}")).json(200)["seats_left"])
    }

    /// The counts that the service sends as events.
    pub fn live_seats(&self, show: &str) -> impl Iterator<Item = u64> + use<> {
        let url = format!("{}/{}/shows/{show}/seats", self.url, self.tenant);
        let body = self.agent.get(url).call().unwrap().into_body().into_reader();
        BufReader::new(body)
            .lines()
            .filter_map(|it| it.unwrap().strip_prefix("data: ")?.parse().ok())
    }

    /// Plays the payment provider, and gives the balance in the answer.
    pub fn top_up(&self, payment: &str, cents: u64) -> u64 {
        let payment = json!({ "id": payment, "customer": self.customer, "cents": cents });
        number(&self.staff().send("POST /payments", payment).json(200)["cents"])
    }

    pub fn balance(&self) -> u64 {
        number(&self.get("/wallet").json(200)["cents"])
    }

    pub fn hold(&self, show: &str, seats: u64) -> Reply {
        self.send(&format!("POST /shows/{show}/orders"), json!({ "seats": seats }))
    }

    pub fn pay(&self, order: &Value) -> Reply {
        let (show, id) = (text(&order["show"]), text(&order["id"]));
        self.send(&format!("POST /shows/{show}/orders/{id}/payment"), json!({}))
    }

    /// The orders on all the pages of `path`.
    pub fn orders(&self, path: &str) -> Vec<Value> {
        let (mut page, mut orders) = (self.get(path).json(200), Vec::new());
        loop {
            orders.extend(page["items"].as_array().unwrap().iter().map(|it| it["value"].clone()));
            let Some(next) = page["next"].as_str() else { return orders };
            page = self.get(&format!("{path}?after={next}")).json(200);
        }
    }

    /// The sum of the instance's series that begin with `name` and have `label`.
    pub fn metric(&self, name: &str, label: &str) -> u64 {
        let metrics = Self::new(&self.url, "metrics").get("").body;
        let series = metrics.lines().filter(|line| line.starts_with(name) && line.contains(label));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }
}

impl Reply {
    /// The body of a reply that must have `status`.
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}
