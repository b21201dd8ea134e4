//! A TCP relay on loopback, whose link can be cut or stalled.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Up,
    /// Connections are closed.
    Cut,
    /// Connections stay open, and what is sent waits until the link is up again.
    Stalled,
}

/// How a client reaches the server.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    Direct,
    /// It sends HTTP's `CONNECT` first.
    Tunnel,
}

pub struct Proxy {
    pub port: u16,
    link: watch::Sender<Link>,
    relays: Arc<Mutex<JoinSet<Option<()>>>>,
    to_refuse: Arc<AtomicUsize>,
    _task: JoinSet<()>,
}

impl Proxy {
    pub async fn to(port: u16) -> Self {
        Self::start(port, Entry::Direct).await
    }

    /// An HTTP proxy, which leads to this port whatever it is asked for.
    pub async fn tunnel_to(port: u16) -> Self {
        Self::start(port, Entry::Tunnel).await
    }

    async fn start(port: u16, entry: Entry) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("loopback is up");
        let own = listener.local_addr().expect("it is bound").port();
        let (link, state) = watch::channel(Link::Up);
        let (mut task, relays) = (JoinSet::new(), Arc::new(Mutex::new(JoinSet::new())));
        let to_refuse = Arc::new(AtomicUsize::new(0));
        let (shared, refusals) = (relays.clone(), to_refuse.clone());
        task.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                if refusals.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_err() {
                    shared.lock().spawn(relay(client, port, entry, state.clone()));
                }
            }
        });
        Self { port: own, link, relays, to_refuse, _task: task }
    }

    /// Closes the connections that there are and the next `more`, as a load balancer does when a server leaves.
    pub fn drop_connections(&self, more: usize) {
        self.to_refuse.store(more, SeqCst);
        self.relays.lock().abort_all();
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }
}

async fn relay(mut client: TcpStream, port: u16, entry: Entry, mut link: watch::Receiver<Link>) -> Option<()> {
    if entry == Entry::Tunnel {
        let mut request = Vec::new();
        while !request.ends_with(b"\r\n\r\n") {
            request.push(client.read_u8().await.ok()?);
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.ok()?;
    }
    let mut server = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    client.set_nodelay(true).and_then(|()| server.set_nodelay(true)).ok()?;
    let mut copying = std::pin::pin!(tokio::io::copy_bidirectional(&mut client, &mut server));
    loop {
        let state = *link.borrow_and_update();
        tokio::select! {
            _ = &mut copying, if state == Link::Up => return None,
            changed = link.changed(), if state != Link::Cut => changed.ok()?,
            else => return None,
        }
    }
}
