//! Where the workers of one launch connect, and which connections are accepted.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use p2pfuzz_schedule::BackendError;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::TICK;
use crate::Session;
use crate::process::random_token;
use crate::protocol::frame::HELLO_BYTES;
use crate::protocol::link::Link;
use crate::protocol::{CONNECT_VAR, Hello, Reply, SECRET_VAR, VERSION};

/// Connections that haven't said `hello` yet. Beyond this the oldest is closed.
const MOST_PENDING: usize = 256;

/// A socket that is open only until the workers are in, with a secret of its own.
pub(super) struct Listener {
    socket: Socket,
    address: String,
    secret: String,
    pending: VecDeque<Link>,
    /// How many connections were closed for not showing the secret.
    pub refused: u32,
}

enum Socket {
    Local(UnixListener, PathBuf),
    Tcp(TcpListener),
}

impl Listener {
    pub fn open(session: &Session, listen: Option<&str>) -> Result<Self, BackendError> {
        let opened = match listen {
            None => Socket::local(session.dir().join(&random_token()[..8])),
            Some(address) => Socket::tcp(address),
        };
        let (socket, address) = opened.map_err(|cause| {
            let place = listen.unwrap_or("a local socket");
            BackendError::Failed(format!("cannot listen on {place}: {cause}"))
        })?;
        Ok(Self { socket, address, secret: random_token(), pending: VecDeque::new(), refused: 0 })
    }

    /// The variables that a worker needs to connect.
    pub fn variables(&self) -> BTreeMap<String, String> {
        [(CONNECT_VAR.into(), self.address.clone()), (SECRET_VAR.into(), self.secret.clone())]
            .into()
    }

    /// Waits for a moment, and gives the workers that have shown the secret since the last call.
    pub fn admit(&mut self) -> Result<Vec<(Hello, Link)>, BackendError> {
        let sockets = self.pending.iter().map(Link::as_fd).chain([self.socket.as_fd()]);
        let mut polled: Vec<_> =
            sockets.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let _ = poll(&mut polled, Timespec::try_from(TICK).ok().as_ref());
        let readable: Vec<_> = polled.iter().map(|fd| !fd.revents().is_empty()).collect();

        let mut admitted = Vec::new();
        for (mut link, readable) in std::mem::take(&mut self.pending).into_iter().zip(readable) {
            if readable && !link.fill() {
                continue;
            }
            match link.next(HELLO_BYTES) {
                Ok(None) => self.pending.push_back(link),
                Ok(Some(Reply::Hello(hello))) if same_secret(&hello.secret, &self.secret) => {
                    admitted.push((check_version(hello)?, link));
                }
                // Only our own workers can reach the local socket, so this is one of them.
                Err(garbage) if matches!(self.socket, Socket::Local(..)) => {
                    return Err(BackendError::Failed(format!("a worker sent garbage: {garbage}")));
                }
                _ => self.refused += 1,
            }
        }
        let arrivals = std::iter::from_fn(|| self.socket.accept().ok());
        self.pending.extend(arrivals.take(MOST_PENDING / 4));
        self.pending.drain(..self.pending.len().saturating_sub(MOST_PENDING));
        Ok(admitted)
    }
}

/// Takes the same time wherever the two differ.
fn same_secret(shown: &str, secret: &str) -> bool {
    let difference = shown.bytes().zip(secret.bytes()).fold(0, |bits, (a, b)| bits | (a ^ b));
    shown.len() == secret.len() && difference == 0
}

fn check_version(hello: Hello) -> Result<Hello, BackendError> {
    if hello.version == VERSION {
        return Ok(hello);
    }
    Err(BackendError::Failed(format!(
        "the worker on {:?} speaks version {} of the protocol, not {VERSION}; \
         install the same p2pfuzz on every machine",
        hello.host, hello.version
    )))
}

impl Socket {
    fn local(path: PathBuf) -> io::Result<(Self, String)> {
        let listener = UnixListener::bind(&path)?;
        listener.set_nonblocking(true)?;
        let address = format!("unix:{}", path.display());
        Ok((Self::Local(listener, path), address))
    }

    fn tcp(address: &str) -> io::Result<(Self, String)> {
        let candidates: Vec<SocketAddr> = match address.parse::<IpAddr>() {
            Ok(ip) => vec![(ip, 0).into()],
            Err(_) if address.contains(':') => address.to_socket_addrs()?.collect(),
            Err(_) => (address, 0).to_socket_addrs()?.collect(),
        };
        let listener = TcpListener::bind(&*candidates)?;
        listener.set_nonblocking(true)?;
        let bound = listener.local_addr()?;
        let address = match bound.ip().is_unspecified() {
            true => format!("tcp:{}:{}", crate::worker::host_name(), bound.port()),
            false => format!("tcp:{bound}"),
        };
        Ok((Self::Tcp(listener), address))
    }

    fn accept(&self) -> io::Result<Link> {
        match self {
            Self::Local(listener, _) => Ok(Link::new(listener.accept()?.0)),
            Self::Tcp(listener) => Link::over_tcp(listener.accept()?.0),
        }
    }

    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Local(listener, _) => listener.as_fd(),
            Self::Tcp(listener) => listener.as_fd(),
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Self::Local(_, path) = self {
            let _ = std::fs::remove_file(path);
        }
    }
}
