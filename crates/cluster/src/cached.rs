//! A command's list of a large collection. It comes whole from the API server's cache, and is decoded as it arrives.
//!
//! kube's own lists will not do. It holds an answer whole, which is 50 MB for 5,000 Nodes. And before Kubernetes 1.34,
//! pages come from etcd, which takes four times as long.

use std::{
    io::{self, BufReader, Cursor, Read},
    time::Duration,
};

use futures::AsyncBufReadExt;
use kube::{Client, api::ListParams, core::ApiResource};
use nodedrift_api::{View, decode};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::value::RawValue;
use tokio::{sync::mpsc, task::spawn_blocking};

use crate::{
    error::{Error, within},
    resources,
};

/// For the answer to begin, and for each part of it.
const TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Deserialize)]
#[serde(bound = "T: View")]
struct List<T> {
    items: Vec<Item<T>>,
}

struct Item<T>(T);

impl<'de, T: View> Deserialize<'de> for Item<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        decode(Box::<RawValue>::deserialize(deserializer)?.get()).map(Self).map_err(D::Error::custom)
    }
}

/// The answer, for the thread that decodes it.
struct Body {
    part: Cursor<Vec<u8>>,
    rest: mpsc::Receiver<Vec<u8>>,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.part.read(buffer)? {
            0 => {
                self.part = Cursor::new(self.rest.blocking_recv().unwrap_or_default());
                self.part.read(buffer)
            }
            read => Ok(read),
        }
    }
}

pub(crate) async fn list<T: View>(
    client: &Client,
    resource: &ApiResource,
    label_selector: Option<String>,
) -> Result<impl Iterator<Item = T> + use<T>, Error> {
    let params = ListParams { label_selector, ..ListParams::default() }.match_any();
    let request = resources::requests(resource, None).list(&params).map_err(kube::Error::BuildRequest)?;
    let mut answer = Box::pin(within(TIMEOUT, client.request_stream(request)).await?);

    let (parts, rest) = mpsc::channel(16);
    let body = BufReader::new(Body { part: Cursor::default(), rest });
    let decoded = spawn_blocking(|| serde_json::from_reader::<_, List<T>>(body));
    loop {
        let next = async { answer.fill_buf().await.map(<[u8]>::to_vec).map_err(kube::Error::ReadEvents) };
        let part = within(TIMEOUT, next).await?;
        answer.consume_unpin(part.len());
        if part.is_empty() || parts.send(part).await.is_err() {
            break;
        }
    }
    drop(parts);
    let list = decoded.await.expect("decoding does not panic").map_err(kube::Error::SerdeError)?;
    Ok(list.items.into_iter().map(|item| item.0))
}
